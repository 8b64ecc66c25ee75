import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const blocksOf = ({ content }) =>
  typeof content === "string" ? [{ type: "text", text: content }] : content;

/**
 * Answers the newest known prompt: first with its shell command, then with the list of all known
 * prompts in the conversation, which shows what history the CLI had.
 */
function answer(commands, { messages, tools = [] }) {
  const blocks = messages.filter(({ role }) => role === "user").flatMap(blocksOf);
  const promptIn = ({ text }) => Object.keys(commands).find((key) => text?.includes(key));
  const prompts = blocks.map(promptIn).filter(Boolean);
  // The CLI also asks side questions, such as for a title. Those come without its tools.
  if (prompts.length === 0 || !tools.some(({ name }) => name === "Bash")) {
    return { type: "text", text: "Nothing to do." };
  }
  const sincePrompt = blocks.slice(blocks.findLastIndex(promptIn));
  if (sincePrompt.some(({ type }) => type === "tool_result")) {
    return { type: "text", text: `Finished ${prompts.join(" + ")}.` };
  }
  const input = { command: commands[prompts.at(-1)], description: "Do the task" };
  return { type: "tool_use", id: `toolu_${randomUUID().replaceAll("-", "")}`, name: "Bash", input };
}

function eventsOf(message) {
  const [block] = message.content;
  const [empty, delta] =
    block.type === "text"
      ? [{ text: "" }, { type: "text_delta", text: block.text }]
      : [{ input: {} }, { type: "input_json_delta", partial_json: JSON.stringify(block.input) }];
  return [
    { type: "message_start", message: { ...message, content: [], stop_reason: null } },
    { type: "content_block_start", index: 0, content_block: { ...block, ...empty } },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: message.stop_reason }, usage: message.usage },
    { type: "message_stop" },
  ];
}

/** A scripted Anthropic Messages API on loopback. `commands` maps each prompt to a shell command. */
export async function startModelServer(commands) {
  const server = createServer(async (request, response) => {
    if (request.method !== "POST" || request.url.split("?")[0] !== "/v1/messages") {
      response.writeHead(404).end();
      return;
    }
    const body = await json(request);
    const block = answer(commands, body);
    const message = {
      id: `msg_${randomUUID()}`,
      type: "message",
      role: "assistant",
      model: body.model,
      content: [block],
      stop_reason: block.type === "text" ? "end_turn" : "tool_use",
      stop_sequence: null,
      usage: {
        input_tokens: 11,
        cache_creation_input_tokens: 200,
        cache_read_input_tokens: 3000,
        output_tokens: 5,
      },
    };
    if (!body.stream) {
      response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(message));
      return;
    }
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const event of eventsOf(message)) {
      response.write(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
    }
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}
