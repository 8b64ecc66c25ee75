import {
  CircleCheck,
  CircleStop,
  CircleX,
  Clock,
  GitMerge,
  LoaderCircle,
  type LucideIcon,
  Unplug,
} from "lucide-react";
import type { ReactElement } from "react";
import type { Outcome, RunReport } from "../generated";

const ICONS: Record<Outcome, LucideIcon> = {
  running: LoaderCircle,
  landed: GitMerge,
  finished: CircleCheck,
  failed: CircleX,
  stopped: CircleStop,
  died: Unplug,
};

export const OUTCOMES = Object.keys(ICONS) as Outcome[];

/** A running run's phase, or else its outcome. */
export const stateOf = (run: RunReport): string => run.status?.phase ?? run.outcome;

export function Status({ run }: { run: RunReport }): ReactElement {
  const state = stateOf(run);
  const Icon = state === "queued" || state === "waiting" ? Clock : ICONS[run.outcome];
  return (
    <span className="badge" data-tone={run.outcome}>
      <Icon className={Icon === LoaderCircle ? "spin" : undefined} />
      {state}
    </span>
  );
}
