// Each real CLI commits, resumes and forks in Docker.
import { testSessions } from "../../support/agent-clis/conversation.mjs";
import { docker } from "../../support/agent-clis/isolation.mjs";

testSessions(docker);
