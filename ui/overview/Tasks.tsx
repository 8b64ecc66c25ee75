import { CircleAlert, Clock, GitMerge, GitPullRequest, Lock, type LucideIcon } from "lucide-react";
import type { ReactElement } from "react";
import type { BacklogTaskOutcome } from "../../types/generated";
import { PullRequestLink } from "../components/PullRequestLink";
import { dollars, gist, plain } from "../format";
import type { TaskReport } from "../generated";
import { runLink } from "../route";
import { NextSteps } from "./NeedsYou";

const BADGES: Record<BacklogTaskOutcome, [LucideIcon, tone: string]> = {
  "needs-human": [CircleAlert, "attention"],
  "in-review": [GitPullRequest, "finished"],
  landed: [GitMerge, "landed"],
  pending: [Clock, "running"],
  blocked: [Lock, "stopped"],
};

export function TaskCard({ task }: { task: TaskReport }): ReactElement {
  const [Icon, tone] = BADGES[task.outcome];
  return (
    <article aria-label={`Task ${plain(task.id)}`}>
      <div className="row">
        <span className="badge" data-tone={tone}>
          <Icon />
          {task.outcome.replace("-", " ")}
        </span>
        <span className="row-title">
          <strong>{plain(task.id)}</strong> {plain(task.title)}
        </span>
        <span className="task-links">
          {task.url && <PullRequestLink url={task.url} />}
          {task.runIds.map((id, at) => (
            <a key={id} className="link" href={runLink(id)}>
              Run {at + 1}
            </a>
          ))}
          {task.costUsd !== undefined && <span>{dollars(task.costUsd)}</span>}
        </span>
      </div>
      {task.reason && (
        <div className="row-body">
          <p className={task.nextSteps.length > 0 ? "reason" : undefined}>{gist(task.reason)}</p>
          {task.nextSteps.length > 0 && (
            <NextSteps summary="The backlog has left it to you." steps={task.nextSteps} />
          )}
        </div>
      )}
    </article>
  );
}
