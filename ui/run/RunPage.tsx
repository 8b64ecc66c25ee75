import { useQuery } from "@tanstack/react-query";
import { ArrowLeft, FileText } from "lucide-react";
import { type ReactElement, useEffect } from "react";
import { get, POLL_MS } from "../api";
import { Alert, Empty, Pending } from "../components/Feedback";
import { useQuestionCards } from "../components/Question";
import { Status } from "../components/Status";
import { Steps } from "../components/Steps";
import { labelOf, plain } from "../format";
import type { RunDetail } from "../generated";
import { runLink, TABS, type Tab } from "../route";
import { Activity } from "./Activity";
import { Changes } from "./Changes";
import { Checks } from "./Checks";
import { SteerForm, StopButton } from "./Controls";
import { Facts } from "./Facts";
import { Timeline } from "./Timeline";

export function RunPage({ id, tab }: { id: string; tab: Tab }): ReactElement {
  const { data: run, error } = useQuery({
    queryKey: ["live", "run", id],
    queryFn: () => get<RunDetail>(`runs/${id}`),
    // An ended run changes only as the user deals with its work.
    refetchInterval: ({ state }) => (state.data?.endedAt ? 5 : 1) * POLL_MS,
  });
  useEffect(() => void scrollTo(0, 0), []);
  return (
    <>
      <a className="back" href="#/">
        <ArrowLeft /> All runs
      </a>
      {run ? <Run run={run} tab={tab} error={error} /> : <Pending error={error} />}
    </>
  );
}

function Run({ run, tab, error }: { run: RunDetail; tab: Tab; error: Error | null }): ReactElement {
  const isLive = run.outcome === "running";
  const questions = useQuestionCards(run.questions);
  const counts: Partial<Record<Tab, number>> = {
    changes: run.commits.length,
    checks: run.checks.length,
  };
  return (
    <>
      <title>{`${labelOf(run)} · Sandcastle`}</title>
      <div className="page-head">
        <div>
          <div className="heading">
            <h1>{labelOf(run)}</h1>
            <Status run={run} />
          </div>
          {run.name && run.title && <p>{plain(run.title)}</p>}
        </div>
        {isLive && <StopButton id={run.id} />}
      </div>
      <Alert message={error?.message} />
      {questions.length > 0 && <div className="card stack">{questions}</div>}
      <Outcome run={run} />
      <Timeline spans={run.timeline} />
      <div className="run-columns">
        <div className="card panel">
          <nav className="tabs" aria-label="Parts of the run">
            {TABS.map((name) => (
              <a
                key={name}
                href={runLink(run.id, name)}
                aria-current={name === tab ? "page" : undefined}
                data-list-item
              >
                {name} {!!counts[name] && <span className="count">{counts[name]}</span>}
              </a>
            ))}
          </nav>
          {tab === "activity" && <Activity id={run.id} />}
          {tab === "changes" && <Changes run={run} />}
          {tab === "checks" && <Checks checks={run.checks} />}
          {tab === "prompt" && <Prompt text={run.prompt} />}
          <SteerForm id={run.id} isOpen={isLive && run.status?.phase !== "interactive"} />
        </div>
        <Facts run={run} />
      </div>
    </>
  );
}

/** Why the run ended as it did, and what to do about it. */
function Outcome({ run }: { run: RunDetail }): ReactElement | null {
  const why = run.error ?? run.reason;
  if (!why && !run.needsYou) return null;
  const [first, ...rest] = plain(why ?? "").split("\n");
  const tone = ["failed", "died"].includes(run.outcome) ? "failed" : "attention";
  return (
    <section className="card callout" data-tone={tone} aria-label="Outcome">
      {first && <strong>{first}</strong>}
      {rest.length > 0 && <pre>{rest.join("\n").trim()}</pre>}
      {run.needsYou && <p>{plain(run.needsYou)}</p>}
      <Steps steps={run.nextSteps} />
    </section>
  );
}

function Prompt({ text }: { text: string | undefined }): ReactElement {
  if (!text) return <Empty icon={FileText} title="The agent has been given no prompt" />;
  return <pre className="prompt">{plain(text)}</pre>;
}
