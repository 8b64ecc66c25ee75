import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { MoonStar, Search, SearchX } from "lucide-react";
import type { ReactElement, ReactNode } from "react";
import { get, POLL_MS } from "../api";
import { Alert, Empty, Pending } from "../components/Feedback";
import { useQuestionCards } from "../components/Question";
import { clock, compact, dollars, plain, plural, tokensOf } from "../format";
import type { Overview, TaskReport } from "../generated";
import { Chart } from "./Chart";
import { RescuedCard, RunCard } from "./NeedsYou";
import { RunList } from "./RunList";
import { TaskCard } from "./Tasks";

export interface Filter {
  since: string;
  search: string;
  /** The most runs to list in each group. */
  limit: number;
}

interface Props {
  filter: Filter;
  onFilter(filter: Filter): void;
}

const PERIODS = {
  "": "Latest day",
  "1h": "Last hour",
  "12h": "Last 12 hours",
  "7d": "Last 7 days",
  all: "All",
};

const needsYou = (task: TaskReport): boolean => task.outcome === "needs-human";

export function OverviewPage({ filter, onFilter }: Props): ReactElement {
  const { data, error } = useQuery({
    queryKey: ["live", "overview", filter],
    queryFn: () => get<Overview>("overview", { ...filter }),
    refetchInterval: POLL_MS,
    placeholderData: keepPreviousData,
  });
  if (!data) return <Pending error={error} />;
  const waiting =
    data.totals.needsYou +
    data.tasks.filter(needsYou).length +
    data.questions.length +
    data.rescued.length;
  const name = plain(data.repository);
  return (
    <>
      <title>{`${waiting > 0 ? `(${waiting}) ` : ""}${name} · Sandcastle`}</title>
      <div className="page-head">
        <div>
          <h1>{name}</h1>
          <p>{data.since ? `Runs since ${clock(data.since)}` : "Every recorded run"}</p>
        </div>
        <search className="filters">
          <label className="search">
            <Search />
            <input
              type="search"
              aria-label="Search runs"
              placeholder="Search runs"
              data-main-input
              value={filter.search}
              onChange={({ target }) => onFilter({ ...filter, search: target.value })}
            />
          </label>
          <select
            aria-label="Period"
            value={filter.since}
            onChange={({ target }) => onFilter({ ...filter, since: target.value })}
          >
            {Object.entries(PERIODS).map(([value, label]) => (
              <option key={value} value={value}>
                {label}
              </option>
            ))}
          </select>
        </search>
      </div>
      <Alert message={error?.message} />
      <Alert message={data.warnings.join("\n")} />
      <Alert
        message={
          data.isRecording
            ? ""
            : "Runs are not being recorded, since git's `sandcastle.historyDays` is 0."
        }
      />
      <Totals overview={data} waiting={waiting} />
      {data.runs.length > 0 && (
        <Chart runs={data.runs} total={data.matches.reduce((a, b) => a + b)} />
      )}
      <Groups overview={data} onMore={() => onFilter({ ...filter, limit: filter.limit * 2 })} />
      {data.runs.length === 0 && <NoRuns overview={data} search={filter.search} />}
    </>
  );
}

function Totals({ overview, waiting }: { overview: Overview; waiting: number }): ReactElement {
  const { outcomes, commits, costUsd, totalUsage } = overview.totals;
  const { running = 0, landed = 0, failed = 0, died = 0 } = outcomes;
  const count = Object.values(outcomes).reduce((a, b) => a + b, 0);
  const tiles = [
    ["Needs you", waiting.toLocaleString(), `${failed + died} failed or died`],
    ["Working", running.toLocaleString(), `of ${plural(count, "run")}`],
    ["Landed", landed.toLocaleString(), `${plural(commits, "commit")} in all runs`],
    [
      "Cost",
      dollars(costUsd),
      totalUsage ? `${compact(tokensOf(totalUsage))} tokens` : "none reported",
    ],
  ];
  return (
    <dl className="totals card">
      {tiles.map(([label, value, note], at) => (
        <div key={label} data-tone={at === 0 && waiting > 0 ? "attention" : undefined}>
          <dt>{label}</dt>
          <dd>
            <strong>{value}</strong> {note}
          </dd>
        </div>
      ))}
    </dl>
  );
}

function Groups({ overview, onMore }: { overview: Overview; onMore(): void }): ReactElement {
  const { runs, matches, rescued } = overview;
  const questions = useQuestionCards(overview.questions);
  const needing = runs.filter((run) => run.needsYou);
  const working = runs.filter((run) => run.outcome === "running");
  const done = runs.filter((run) => !run.needsYou && run.outcome !== "running");
  const cards = (tasks: TaskReport[]): ReactNode[] =>
    tasks.map((task) => <TaskCard key={`${task.id} ${task.title}`} task={task} />);
  const stuck = cards(overview.tasks.filter(needsYou));
  const tasks = cards(overview.tasks.filter((task) => !needsYou(task)));
  const more = (hidden: number): ReactNode =>
    hidden > 0 && (
      <button type="button" className="button more" onClick={onMore}>
        Show more ({hidden.toLocaleString()} not shown)
      </button>
    );
  return (
    <>
      {questions.length + stuck.length + needing.length + rescued.length > 0 && (
        <Group
          title="Needs you"
          count={overview.questions.length + stuck.length + matches[0] + rescued.length}
        >
          <div className="card stack">
            {questions}
            {stuck}
            {needing.map((run) => (
              <RunCard key={run.id} run={run} />
            ))}
            {rescued.map((it) => (
              <RescuedCard key={it.branch} rescued={it} />
            ))}
          </div>
          {more(matches[0] - needing.length)}
        </Group>
      )}
      {working.length > 0 && (
        <Group title="Working" count={matches[1]}>
          <RunList runs={working} />
        </Group>
      )}
      {tasks.length > 0 && (
        <Group title="Tasks" count={tasks.length + overview.moreTasks}>
          <div className="card stack">{tasks}</div>
          {more(overview.moreTasks)}
        </Group>
      )}
      {done.length > 0 && (
        <Group title="Done" count={matches[2]}>
          <RunList runs={done} />
          {more(matches[2] - done.length)}
        </Group>
      )}
    </>
  );
}

function Group(props: { title: string; count: number; children: ReactNode }): ReactElement {
  return (
    <section aria-label={props.title}>
      <h2>
        {props.title} <span className="count">{props.count.toLocaleString()}</span>
      </h2>
      {props.children}
    </section>
  );
}

function NoRuns({ overview, search }: { overview: Overview; search: string }): ReactElement {
  if (search.trim() || overview.olderRuns > 0) {
    return (
      <Empty icon={SearchX} title="No runs match">
        Try another search, or a longer period.
      </Empty>
    );
  }
  return (
    <Empty icon={MoonStar} title="No runs yet">
      Start a script that calls <code>run()</code> in this repository, and it appears here.
    </Empty>
  );
}
