import { testSessions } from "../../support/conversation.mjs";
import { host } from "../../support/isolation.mjs";

testSessions(host);
