// The runs over time: a bar for each, in as few lanes as they fit.
import type { ReactElement } from "react";
import { OUTCOMES, stateOf } from "../components/Status";
import { clock, endOf, FORMATS, labelOf, timeTaken } from "../format";
import type { RunReport } from "../generated";
import { runLink } from "../route";

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const TICK_STEPS = [
  ...[1, 2, 5, 15, 30].flatMap((count) => [count * SECOND, count * MINUTE]),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7].map((count) => count * DAY),
].sort((a, b) => a - b);
const MAX_TICKS = 8;

/** In pixels. With many lanes they get thinner, and lose their labels. */
const LANE_HEIGHT = 26;
const MAX_HEIGHT = 208;

interface Bar {
  run: RunReport;
  start: number;
  end: number;
  lane: number;
}

function barsOf(runs: RunReport[]): Bar[] {
  const laneEnds: number[] = [];
  return runs.toReversed().map((run) => {
    const [start, end] = [Date.parse(run.startedAt), endOf(run.endedAt)];
    const free = laneEnds.findIndex((laneEnd) => laneEnd <= start);
    const lane = free === -1 ? laneEnds.length : free;
    laneEnds[lane] = end;
    return { run, start, end, lane };
  });
}

/** Round local times between `from` and `to`. */
function ticksOf(from: number, to: number): { time: number; label: string }[] {
  const least = (to - from) / MAX_TICKS;
  const step = TICK_STEPS.find((it) => it >= least) ?? Math.ceil(least / DAY) * DAY;
  const format = FORMATS[step < MINUTE ? "second" : step < DAY ? "minute" : "day"];
  const offset = new Date(from).getTimezoneOffset() * MINUTE;
  const ticks = [];
  for (let time = Math.ceil((from - offset) / step) * step + offset; time <= to; time += step) {
    ticks.push({ time, label: format.format(time) });
  }
  return ticks;
}

export function Chart({ runs, total }: { runs: RunReport[]; total: number }): ReactElement {
  const bars = barsOf(runs);
  const from = Math.min(...bars.map(({ start }) => start));
  const to = Math.max(from + SECOND, ...bars.map(({ end }) => end));
  const percent = (ms: number): string => `${(100 * ms) / (to - from)}%`;
  const lanes = Math.max(...bars.map(({ lane }) => lane)) + 1;
  const height = Math.min(LANE_HEIGHT, MAX_HEIGHT / lanes);
  return (
    <figure className="card chart">
      <figcaption>
        <span>
          <strong className="chart-title">Runs over time</strong>{" "}
          {runs.length < total && `${runs.length} of ${total.toLocaleString()}, as listed below`}
        </span>
        <ul className="legend">
          {OUTCOMES.filter((it) => runs.some((run) => run.outcome === it)).map((outcome) => (
            <li key={outcome} data-tone={outcome}>
              {outcome}
            </li>
          ))}
        </ul>
      </figcaption>
      <div className="plot" style={{ height: lanes * height }}>
        {ticksOf(from, to).map(({ time, label }) => (
          <div key={time} className="tick" style={{ left: percent(time - from) }}>
            <span>{label}</span>
          </div>
        ))}
        {bars.map(({ run, start, end, lane }) => (
          // The lists below reach the same runs by keyboard.
          <a
            key={run.id}
            className="bar"
            href={runLink(run.id)}
            tabIndex={-1}
            title={`${labelOf(run)}: ${stateOf(run)}, ${clock(run.startedAt)}, ${timeTaken(run)}`}
            data-tone={run.outcome}
            style={{
              left: percent(start - from),
              width: percent(end - start),
              top: lane * height,
              height: height * 0.82,
            }}
          >
            {height > 20 && <span>{labelOf(run)}</span>}
          </a>
        ))}
      </div>
    </figure>
  );
}
