import { claudeCode } from "@ai-hero/sandcastle";
import {
  defineApprovalTask,
  defineInteractiveAgentTask,
  defineTask,
  defineWorkflow,
  type Task,
} from "@ai-hero/sandcastle/workflow";

const actors = ["ada"];
const count = defineTask({ key: "count", perform: async () => 1 });
const talk = defineInteractiveAgentTask({
  key: "talk",
  repository: ".",
  agent: claudeCode("model"),
  brief: "Go",
  actors,
  retry: { attempts: 3, maxWaitSeconds: 60 },
  budget: { usd: 1 },
});
const ask = defineTask({
  key: "ask",
  after: [count, talk],
  interaction: { identity: "1", actors },
  perform: ({ interaction, value }) =>
    interaction.answer?.value ??
    interaction.suspend({ question: value(talk).branch }, value(count)),
});

const result = await defineWorkflow("flow", [count, talk, ask]).start({
  checkpoint: { runId: "1" },
});
result.value(count) satisfies number;
result.value(ask) satisfies string;

// @ts-expect-error: a task's value has the type that it returns
count satisfies Task<string>;
// @ts-expect-error: only a task that declares `interaction` is sure to have one
defineTask({ key: "plain", perform: ({ interaction }) => interaction.state });
// @ts-expect-error: signed gates are not supported
defineApprovalTask({ key: "gate", prompt: "Ship?", actors, authentication: "signed" });
