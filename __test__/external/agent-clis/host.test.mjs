// Each real CLI commits, resumes and forks on the host.
import { testSessions } from "../../support/agent-clis/conversation.mjs";
import { host } from "../../support/agent-clis/isolation.mjs";

testSessions(host);
