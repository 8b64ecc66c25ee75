import type { ReactElement } from "react";
import { PullRequestLink } from "../components/PullRequestLink";
import { clock, compact, dollars, plain, timeTaken } from "../format";
import type { RunDetail } from "../generated";

type Fact = [label: string, value: string | undefined, isCode?: boolean];

export function Facts({ run }: { run: RunDetail }): ReactElement {
  const { totalUsage: usage, iterations, maxIterations } = run;
  const tokens: Fact[] = usage
    ? [
        ["Input", compact(usage.inputTokens)],
        ["Cache writes", compact(usage.cacheCreationInputTokens)],
        ["Cache reads", compact(usage.cacheReadInputTokens)],
        ["Output", compact(usage.outputTokens)],
      ]
    : [["Tokens", "none reported"]];
  const facts: Fact[] = [
    ["Id", run.id, true],
    ["Task", run.task],
    ["Agent", run.agents?.map(({ name }) => name).join(", then ") ?? run.agent],
    ["Sandbox", run.sandbox],
    ["Started", clock(run.startedAt)],
    ["Took", timeTaken(run)],
    ["Iteration", iterations ? `${iterations} of ${maxIterations ?? "any number"}` : undefined],
    ["Branch", run.branch, true],
    ["Session", run.sessionId, true],
  ];
  return (
    <aside className="facts">
      <section className="card" aria-label="Cost">
        <h2>Cost</h2>
        <strong className="cost">{dollars(run.costUsd)}</strong>
        <FactList facts={tokens} />
      </section>
      <section className="card" aria-label="Details">
        <h2>Details</h2>
        <FactList facts={facts} />
        {run.pullRequest && <PullRequestLink url={run.pullRequest.url} />}
      </section>
    </aside>
  );
}

function FactList({ facts }: { facts: Fact[] }): ReactElement {
  return (
    <dl>
      {facts.map(
        ([label, value, isCode]) =>
          value && (
            <div key={label}>
              <dt>{label}</dt>
              <dd>{isCode ? <code>{plain(value)}</code> : plain(value)}</dd>
            </div>
          ),
      )}
    </dl>
  );
}
