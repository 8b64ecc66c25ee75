// A scripted model for the real CLIs to call.
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { apiAt } from "./model-apis.mjs";

/**
 * Answers the newest known prompt: first with its task, then with the list of all known prompts in
 * the conversation, which shows what history the CLI had.
 */
function answer(tasks, { history, hasShell }) {
  const promptIn = ({ text }) => Object.keys(tasks).find((key) => text?.includes(key));
  const prompts = history.map(promptIn).filter(Boolean);
  // A CLI also asks side questions, such as for a title. Those come without its tools.
  if (prompts.length === 0 || !hasShell) return { text: "Nothing to do." };
  const sincePrompt = history.slice(history.findLastIndex(promptIn));
  const steps = tasks[prompts.at(-1)];
  if (sincePrompt.some(({ isToolResult }) => isToolResult)) {
    const closing = steps[0].afterwards ?? { text: `Finished ${prompts.join(" + ")}.` };
    return { ...closing, history: prompts };
  }
  return { prompt: sincePrompt[0].text, ...(steps.length > 1 ? steps.shift() : steps[0]) };
}

const sendJson = (response, status, value, headers) =>
  response
    .writeHead(status, { "content-type": "application/json", ...headers })
    .end(JSON.stringify(value));

/**
 * A scripted model on loopback. `script` maps each prompt to a shell command, to `{ refusal }`, or
 * to a list of these, one for each attempt. `prompts` collects each prompt as the model got it.
 *
 * A refusal may have a `status`, `headers`, and more fields for its `error`. A command given as
 * `{ command, afterwards }` is followed by that reply, and not by the usual closing message.
 * `histories` collects the prompts that the conversation held at the end of each turn.
 */
export async function startModelServer(script) {
  const stepsOf = (task) =>
    [task].flat().map((step) => (typeof step === "string" ? { command: step } : step));
  const tasks = Object.fromEntries(Object.entries(script).map(([key, is]) => [key, stepsOf(is)]));
  const [prompts, histories] = [[], []];
  const server = createServer(async (request, response) => {
    const [path] = request.url.split("?");
    const api = apiAt(path);
    if (request.method !== "POST" || !api) {
      response.writeHead(404).end();
      return;
    }
    const body = await json(request);
    const { model, tools, stream } = api.request(body, path);
    const shell = tools?.find(({ name }) => /^(bash|exec_command|run_shell_command)$/i.test(name));
    const reply = answer(tasks, { history: api.history(body), hasShell: Boolean(shell) });
    if (reply.prompt) prompts.push(reply.prompt);
    if (reply.history) histories.push(reply.history);
    if (reply.refusal) {
      const error = { type: "invalid_request_error", message: reply.refusal, ...reply.error };
      sendJson(response, reply.status ?? 400, { type: "error", error }, reply.headers);
      return;
    }
    const message = api.message(reply, { model, shell: shell?.name });
    if (!stream) {
      sendJson(response, 200, message);
      return;
    }
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of api.events(message)) {
      const name = event.type ? `event: ${event.type}\n` : "";
      response.write(`${name}data: ${JSON.stringify(event)}\n\n`);
    }
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    prompts,
    histories,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}
