import { testSessions } from "../../support/agent-clis/conversation.mjs";
import { host } from "../../support/agent-clis/isolation.mjs";

testSessions(host);
