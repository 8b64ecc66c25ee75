import type { ReactElement } from "react";
import { Status } from "../components/Status";
import { clock, dollars, labelOf, plain, plural, timeTaken } from "../format";
import type { RunReport } from "../generated";
import { runLink } from "../route";

export function RunList({ runs }: { runs: RunReport[] }): ReactElement {
  return (
    <ul className="card stack">
      {runs.map((run) => (
        <li key={run.id}>
          <RunRow run={run} />
        </li>
      ))}
    </ul>
  );
}

export function RunRow({ run }: { run: RunReport }): ReactElement {
  return (
    <a className="row" href={runLink(run.id)} data-list-item>
      <Status run={run} />
      <span className="row-title">
        <strong>{labelOf(run)}</strong> {run.name && run.title && plain(run.title)}
      </span>
      <span className="row-figures">
        <span>{run.commits.length > 0 && plural(run.commits.length, "commit")}</span>
        <span>{run.costUsd !== undefined && dollars(run.costUsd)}</span>
        <span>{timeTaken(run)}</span>
        <time dateTime={run.startedAt}>{clock(run.startedAt)}</time>
      </span>
    </a>
  );
}
