import type { ReactElement } from "react";
import { duration, endOf, FORMATS } from "../format";
import type { PhaseSpan } from "../generated";

const lengthOf = ({ start, end }: PhaseSpan): number => endOf(end) - Date.parse(start);

export function Timeline({ spans }: { spans: PhaseSpan[] }): ReactElement | null {
  if (spans.length === 0) return null;
  const totals = new Map<string, number>();
  for (const span of spans) totals.set(span.phase, (totals.get(span.phase) ?? 0) + lengthOf(span));
  return (
    <figure className="card timeline" aria-label="Timeline">
      <div className="phases">
        {spans.map((span) => (
          <div
            key={span.start + span.phase}
            data-tone={span.phase}
            style={{ flexGrow: Math.max(1, lengthOf(span)) }}
            title={`${span.phase} at ${FORMATS.second.format(Date.parse(span.start))}, for ${duration(lengthOf(span))}`}
          />
        ))}
      </div>
      <ul className="legend">
        {[...totals].map(([phase, ms]) => (
          <li key={phase} data-tone={phase}>
            {phase} <strong>{duration(ms)}</strong>
          </li>
        ))}
      </ul>
    </figure>
  );
}
