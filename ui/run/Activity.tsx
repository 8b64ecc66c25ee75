import {
  ArrowRightLeft,
  Check,
  Clock,
  GitCommitHorizontal,
  GitMerge,
  Info,
  type LucideIcon,
  Play,
  ShieldX,
  SquareTerminal,
  TriangleAlert,
  X,
} from "lucide-react";
import {
  memo,
  type ReactElement,
  type ReactNode,
  useLayoutEffect,
  useMemo,
  useRef,
  useState,
} from "react";
import type { RunEvent, SteeringDelivery } from "../../types/generated";
import { Pending } from "../components/Feedback";
import { clock, duration, FORMATS, plain, plural, refusalText } from "../format";
import { useEvents, withTextJoined } from "./events";

/** How many more events each "Show earlier" adds to the page. */
const WINDOW = 300;

export function Activity({ id }: { id: string }): ReactElement {
  const { data, error, loadEarlier } = useEvents(id);
  const [count, setCount] = useState(WINDOW);
  const events = useMemo(() => withTextJoined(data?.events ?? []), [data]);
  const feed = useRef<HTMLDivElement>(null);
  const isAtEnd = useRef(true);
  useLayoutEffect(() => {
    if (isAtEnd.current) feed.current?.scrollTo(0, feed.current.scrollHeight);
  });
  if (!data) return <Pending error={error} />;

  function showEarlier(): void {
    isAtEnd.current = false;
    if (events.length <= count) void loadEarlier();
    setCount(Math.min(count, events.length) + WINDOW);
  }
  const first = Math.max(0, events.length - count);
  return (
    <div
      ref={feed}
      className="feed"
      role="log"
      aria-label="Activity"
      // biome-ignore lint/a11y/noNoninteractiveTabindex: it must take focus to scroll by keyboard
      tabIndex={0}
      onScroll={({ currentTarget: it }) => {
        isAtEnd.current = it.scrollHeight - it.scrollTop - it.clientHeight < 40;
      }}
    >
      {(first > 0 || data.start > 0) && (
        <button type="button" className="button more" onClick={showEarlier}>
          Show earlier
        </button>
      )}
      {events.slice(first).map((event, at) => (
        // biome-ignore lint/suspicious/noArrayIndexKey: events have no id, and several share a time
        <Entry key={first + at} event={event} />
      ))}
    </div>
  );
}

const DELIVERIES: Record<SteeringDelivery, string> = {
  live: "sent live",
  resumed: "the session was resumed with it",
  restarted: "the agent was started afresh with it",
  prompt: "added to the next prompt",
  undelivered: "not delivered: the run had ended",
};

const Entry = memo(({ event }: { event: RunEvent }): ReactNode => {
  const note = (Icon: LucideIcon, text: string, tone?: string): ReactElement => (
    <div className="note" data-tone={tone}>
      <Icon />
      <span>{plain(text).trim()}</span>
      <time dateTime={event.time}>{FORMATS.second.format(Date.parse(event.time))}</time>
    </div>
  );
  switch (event.type) {
    case "text":
      return event.message.trim() && <p className="said">{plain(event.message).trim()}</p>;
    case "toolCall":
      return (
        <div className="tool">
          <SquareTerminal />
          <strong>{plain(event.name)}</strong>
          <code>{plain(event.formattedArgs)}</code>
        </div>
      );
    case "steered":
      return (
        <div className="steered">
          <p>{plain(event.text)}</p>
          <small>You · {DELIVERIES[event.delivery]}</small>
        </div>
      );
    case "iterationStarted":
      return <h3 className="divider">Iteration {event.iteration}</h3>;
    case "agentStarted":
      return note(Play, "Agent started");
    case "stepEnded": {
      const text = `${event.title} · ${duration(event.durationMs)}`;
      return event.succeeded ? note(Check, text) : note(X, text, "failed");
    }
    case "waitingToRetry":
      return note(Clock, `Waiting until ${clock(event.until)} to retry`, "attention");
    case "handedOver": {
      const why = event.reason ? ` (${event.reason})` : "";
      return note(ArrowRightLeft, `${event.to} takes over from ${event.from}${why}`, "attention");
    }
    case "landed":
      return note(GitMerge, `Landed on ${event.target}`, "landed");
    case "committed":
      return (
        event.commits.length > 0 &&
        note(GitCommitHorizontal, plural(event.commits.length, "commit"))
      );
    case "message":
      return event.level === "warning"
        ? note(TriangleAlert, event.text, "attention")
        : note(Info, event.text);
    case "refused":
      return note(ShieldX, refusalText(event), "attention");
    case "notice":
      return note(TriangleAlert, event.text, "attention");
    case "runEnded":
      return event.error && note(X, event.error.split("\n", 1).join(""), "failed");
    default:
      return null;
  }
});
