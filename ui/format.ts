// Numbers, times and untrusted text, as they are shown.
import type { EgressRefusal, IterationUsage } from "../types/generated";
import type { RunReport } from "./generated";

// biome-ignore lint/suspicious/noControlCharactersInRegex: matches a terminal's escape sequences
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))/g;
/** Control codes, and the bidirectional overrides, which would reorder what follows. */
const CONTROLS = /(?![\n\t\r])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;

/** With a visible mark for each control code, as a reviewer of code must see them. */
export const marked = (text: string): string =>
  text.replace(CONTROLS, (code) => `‹U+${code.charCodeAt(0).toString(16).padStart(4, "0")}›`);

/** Without escape sequences or control codes. */
export const plain = (text: string): string => text.replace(ESCAPES, "").replace(CONTROLS, "");

export const labelOf = (run: RunReport): string => plain(run.name ?? run.title ?? run.agent);

export const plural = (count: number, noun: string): string =>
  `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export function duration(ms: number): string {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (hours > 0) return `${hours}h ${minutes}m`;
  if (minutes > 0) return `${minutes}m ${seconds % 60}s`;
  if (seconds === 0) return `${Math.max(0, Math.round(ms))}ms`;
  return seconds < 10 ? `${(ms / 1000).toFixed(1)}s` : `${seconds}s`;
}

/** In milliseconds. What has not ended lasts until now. */
export const endOf = (end: string | undefined): number => (end ? Date.parse(end) : Date.now());

export const timeTaken = (run: RunReport): string =>
  duration(endOf(run.endedAt) - Date.parse(run.startedAt));

const time = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } as const;
export const FORMATS = {
  second: new Intl.DateTimeFormat(undefined, { ...time, second: "2-digit" }),
  minute: new Intl.DateTimeFormat(undefined, time),
  day: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" }),
  dayAndMinute: new Intl.DateTimeFormat(undefined, { ...time, month: "short", day: "numeric" }),
};

/** With the date, unless it is today's. */
export function clock(iso: string): string {
  const date = new Date(iso);
  const isToday = date.toDateString() === new Date().toDateString();
  return FORMATS[isToday ? "minute" : "dayAndMinute"].format(date);
}

export const dollars = (usd: number | undefined): string =>
  usd === undefined ? "–" : `$${usd.toFixed(usd > 0 && usd < 0.005 ? 4 : 2)}`;

export const compact = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumFractionDigits: 1,
}).format;

export const tokensOf = (usage: IterationUsage): number =>
  usage.inputTokens +
  usage.cacheCreationInputTokens +
  usage.cacheReadInputTokens +
  usage.outputTokens;

/** The first line of an error, and the next too if that ends in a colon. */
export function gist(text: string): string {
  const [first = "", second = ""] = plain(text).split("\n");
  return first.endsWith(":") ? `${first} ${second}` : first;
}

export const refusalText = ({ destination, allow }: EgressRefusal): string =>
  plain(
    `Refused ${destination}. To allow it, add ${JSON.stringify(allow).slice(1, -1)} to egress.allow`,
  );
