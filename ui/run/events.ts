// A run's events, read from the end of its record: later pages as they come, earlier ones on request.
import { useEffect, useState } from "react";
import type { RunEvent } from "../../types/generated";
import { get, POLL_MS } from "../api";
import type { EventPage } from "../generated";

/** A page with more events than this is likely full, so the next is fetched at once. */
const BUSY_PAGE_EVENTS = 200;

export interface Events {
  data: EventPage | undefined;
  error: Error | null;
  loadEarlier(): Promise<void>;
}

const joined = (first: EventPage, second: EventPage): EventPage => ({
  events: [...first.events, ...second.events],
  start: first.start,
  end: second.end,
});

export function useEvents(id: string): Events {
  const [data, setData] = useState<EventPage>();
  const [error, setError] = useState<Error | null>(null);
  const path = `runs/${id}/events`;

  useEffect(() => {
    let isOpen = true;
    async function follow(after?: number): Promise<void> {
      const page = await get<EventPage>(path, { after }).catch((failure) => setError(failure));
      if (!isOpen) return;
      if (page) setError(null);
      if (page && page.end !== after) setData((known) => (known ? joined(known, page) : page));
      if (page?.events.at(-1)?.type === "runEnded") return;
      const isBehind = page && page.events.length > BUSY_PAGE_EVENTS;
      setTimeout(() => isOpen && follow(page?.end ?? after), isBehind ? 0 : POLL_MS / 2);
    }
    void follow();
    return () => {
      isOpen = false;
    };
  }, [path]);

  async function loadEarlier(): Promise<void> {
    const before = data?.start;
    const page = await get<EventPage>(path, { before }).catch((failure) => setError(failure));
    if (page) setData((known) => (known && known.start === before ? joined(page, known) : known));
  }
  return { data, error, loadEarlier };
}

/** With each stretch of the agent's text as one event. */
export function withTextJoined(events: RunEvent[]): RunEvent[] {
  const shown: RunEvent[] = [];
  for (const event of events) {
    const last = shown.at(-1);
    if (event.type === "text" && last?.type === "text") {
      shown[shown.length - 1] = { ...last, message: last.message + event.message };
    } else if (event.type !== "usage") {
      shown.push(event);
    }
  }
  return shown;
}
