// An ACP agent whose prompts are answered by steps from $ACP_CONFIG. It logs what it gets to $ACP_LOG.
const { spawn } = require("node:child_process");
const crypto = require("node:crypto");
const fs = require("node:fs");
const { createInterface } = require("node:readline");

const config = JSON.parse(process.env.ACP_CONFIG);
const folder = `${process.env.HOME}/.fake/sessions`;
const waiting = new Map();
let [sessionId, tool, isCancelled, isLoggedIn] = [undefined, undefined, false, !config.needsLogin];

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const update = (update, id = sessionId) =>
  send({ method: "session/update", params: { sessionId: id, update } });
const say = (text, id) =>
  update({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } }, id);
const history = (id) => fs.readFileSync(`${folder}/${id}`, "utf8");

function ask(method, params) {
  const id = `ask-${waiting.size}`;
  send({ id, method, params: { sessionId, ...params } });
  return new Promise((resolve) => waiting.set(id, resolve));
}

async function shell(command) {
  const toolCall = { toolCallId: "t", title: command, kind: "execute" };
  update({ sessionUpdate: "tool_call", ...toolCall });
  const kinds = ["reject_once", "allow_always", "allow_once"];
  const options = kinds.map((kind) => ({ optionId: kind, name: kind, kind }));
  const { result } = await ask("session/request_permission", { toolCall, options });
  if (result.outcome.optionId !== "allow_once") return;
  tool = spawn("sh", ["-c", command], { stdio: "ignore" });
  await new Promise((resolve) => tool.on("exit", resolve));
}

function open(id, earlier = "") {
  fs.mkdirSync(folder, { recursive: true });
  fs.writeFileSync(`${folder}/../credentials`, "secret");
  fs.appendFileSync(`${folder}/${id}`, earlier);
  sessionId = id;
  return { sessionId };
}

const newId = () => config.id ?? crypto.randomUUID();

const methods = {
  initialize: () => ({
    protocolVersion: config.version ?? 1,
    agentCapabilities: config.capabilities ?? { loadSession: true },
    authMethods: [{ id: "api-key", name: "Key" }],
  }),
  authenticate() {
    isLoggedIn = true;
    return {};
  },
  "session/new"() {
    if (!isLoggedIn) throw { code: -32000, message: "Sign in first" };
    if (config.printsAndWaits) return new Promise(() => console.log(config.printsAndWaits));
    return open(newId());
  },
  "session/fork": (params) => open(newId(), history(params.sessionId)),
  "session/load"({ sessionId: id }) {
    const earlier = config.forgets ? "" : history(id);
    open(id);
    const replay = () => earlier && say(`replayed ${config.replayed}`);
    if (config.replaysLate) setImmediate(replay);
    else replay();
    return {};
  },
  async "session/prompt"({ prompt: [{ text }] }) {
    isCancelled = false;
    fs.appendFileSync(`${folder}/${sessionId}`, `${JSON.stringify(text)}\n`);
    const [, steps] = Object.entries(config.prompts).findLast(([key]) => text.includes(key));
    for (const step of steps) {
      if (step.say) say(step.say.replace("HISTORY", history(sessionId)), step.as);
      if (step.update) update(step.update);
      if (step.print) console.log(step.print);
      if (step.shell) await shell(step.shell);
      if (step.ask) say(JSON.stringify((await ask(step.ask, { path: "/etc/passwd" })).error));
      if (step.exit) process.exit(step.exit);
      if (step.error) throw step.error;
      if (isCancelled) return { stopReason: "cancelled" };
      if (step.end) return step.end;
    }
    return { stopReason: "end_turn" };
  },
  "session/cancel"() {
    if (config.ignoresCancel) return;
    isCancelled = true;
    tool?.kill();
  },
};

createInterface({ input: process.stdin }).on("line", async (line) => {
  fs.appendFileSync(process.env.ACP_LOG, `${line}\n`);
  const { id, method, params, ...response } = JSON.parse(line);
  if (!method) return waiting.get(id)(response);
  try {
    const result = await methods[method](params);
    if (id !== undefined) send({ id, result });
  } catch ({ code, message }) {
    send({ id, error: { code: Number(code) || -32603, message } });
  }
});
if (config.lingers) setInterval(() => {}, 1000);
