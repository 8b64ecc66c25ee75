// Routes are in the fragment, since the path holds the token.
import { useSyncExternalStore } from "react";

export const TABS = ["activity", "changes", "checks", "prompt"] as const;
export type Tab = (typeof TABS)[number];

export const runLink = (id: string, tab?: Tab): string => `#/runs/${id}${tab ? `/${tab}` : ""}`;

function subscribe(notify: () => void): () => void {
  addEventListener("hashchange", notify);
  return () => removeEventListener("hashchange", notify);
}

export function useRoute(): { runId: string | undefined; tab: Tab } {
  const hash = useSyncExternalStore(subscribe, () => location.hash);
  const [, runId, tab] = hash.match(/^#\/runs\/(\w+)(?:\/(\w+))?/) ?? [];
  return { runId, tab: TABS.find((known) => known === tab) ?? "activity" };
}
