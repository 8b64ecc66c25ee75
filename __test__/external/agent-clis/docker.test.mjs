import { testSessions } from "../../support/conversation.mjs";
import { docker } from "../../support/isolation.mjs";

testSessions(docker);
