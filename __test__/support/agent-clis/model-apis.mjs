// The wire formats of the scripted model. Every reply reads 3211 tokens and writes 5.
import { randomUUID } from "node:crypto";

const idFor = (kind) => `${kind}_${randomUUID().replaceAll("-", "")}`;

const partsOf = ({ content }) => (typeof content === "string" ? [{ text: content }] : content);

const anthropicMessages = {
  request: ({ model, tools, stream }) => ({ model, tools, stream }),

  history: ({ messages }) =>
    messages
      .filter(({ role }) => role === "user")
      .flatMap(partsOf)
      .map(({ type, text }) => ({ text, isToolResult: type === "tool_result" })),

  message({ text, command }, { model, shell }) {
    const input = { command, description: "Do the task" };
    return {
      id: idFor("msg"),
      type: "message",
      role: "assistant",
      model,
      content: [
        text
          ? { type: "text", text }
          : { type: "tool_use", id: idFor("toolu"), name: shell, input },
      ],
      stop_reason: text ? "end_turn" : "tool_use",
      stop_sequence: null,
      usage: {
        input_tokens: 11,
        cache_creation_input_tokens: 200,
        cache_read_input_tokens: 3000,
        output_tokens: 5,
      },
    };
  },

  events(message) {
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
  },
};

const openaiResponses = {
  request: anthropicMessages.request,

  history: ({ input }) =>
    input.flatMap((item) =>
      item.role === "user" ? partsOf(item) : { isToolResult: item.type === "function_call_output" },
    ),

  message({ text, command }, { shell }) {
    const call = {
      call_id: idFor("call"),
      name: shell,
      arguments: JSON.stringify({ cmd: command }),
    };
    const said = { role: "assistant", content: [{ type: "output_text", text }] };
    return {
      id: idFor("resp"),
      output: [text ? { type: "message", ...said } : { type: "function_call", ...call }],
      usage: {
        input_tokens: 3211,
        input_tokens_details: { cached_tokens: 3000, cache_write_tokens: 200 },
        output_tokens: 5,
        total_tokens: 3216,
      },
    };
  },

  events: (response) => [
    { type: "response.created", response: { id: response.id } },
    { type: "response.output_item.done", item: response.output[0] },
    { type: "response.completed", response },
  ],
};

const geminiContent = {
  request: ({ tools }, path) => ({
    tools: tools?.flatMap(({ functionDeclarations = [] }) => functionDeclarations),
    stream: path.endsWith(":streamGenerateContent"),
  }),

  history: ({ contents }) =>
    contents
      .filter(({ role }) => role === "user")
      .flatMap(({ parts }) => parts)
      .map(({ text, functionResponse }) => ({ text, isToolResult: Boolean(functionResponse) })),

  message({ text, command }, { shell }) {
    const part = text ? { text } : { functionCall: { name: shell, args: { command } } };
    return {
      candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }],
      usageMetadata: {
        promptTokenCount: 3211,
        cachedContentTokenCount: 3000,
        candidatesTokenCount: 5,
        totalTokenCount: 3216,
      },
    };
  },

  events: (message) => [message],
};

const apis = [
  [/^\/v1\/messages$/, anthropicMessages],
  [/^\/v1\/responses$/, openaiResponses],
  [/^\/v1beta\/models\/.+:(streamG|g)enerateContent$/, geminiContent],
];

export const apiAt = (path) => apis.find(([pattern]) => pattern.test(path))?.[1];
