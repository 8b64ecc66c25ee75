import { LifeBuoy } from "lucide-react";
import type { ReactElement } from "react";
import { Steps } from "../components/Steps";
import { gist, plain, refusalText } from "../format";
import type { RescuedBranch, RunReport, Step } from "../generated";
import { RunRow } from "./RunList";

export function RunCard({ run }: { run: RunReport }): ReactElement {
  return (
    <article>
      <RunRow run={run} />
      <div className="row-body">
        {run.reason && <p className="reason">{gist(run.reason)}</p>}
        {run.refused.slice(0, 3).map((it) => (
          <p key={it.destination}>{refusalText(it)}</p>
        ))}
        <NextSteps summary={run.needsYou ?? ""} steps={run.nextSteps} />
      </div>
    </article>
  );
}

export function RescuedCard({ rescued }: { rescued: RescuedBranch }): ReactElement {
  return (
    <article>
      <div className="row">
        <span className="badge" data-tone="attention">
          <LifeBuoy /> rescued
        </span>
        <span className="row-title">
          <strong>{plain(rescued.branch)}</strong>
        </span>
      </div>
      <div className="row-body">
        <NextSteps summary="Work that was on no branch is saved here." steps={rescued.nextSteps} />
      </div>
    </article>
  );
}

export function NextSteps({ summary, steps }: { summary: string; steps: Step[] }): ReactElement {
  if (steps.every(({ label }) => label === "See why")) return <p>{plain(summary)}</p>;
  return (
    <details>
      <summary>
        {plain(summary)} <span className="link">Next steps</span>
      </summary>
      <Steps steps={steps} />
    </details>
  );
}
