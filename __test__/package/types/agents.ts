// Type-checked by types.test.mjs, and never run.
import {
  type AgentProvider,
  type CodexOptions,
  codex,
  copilot,
  cursor,
  findCodexSessionOnHost,
  type HostSessionLookup,
  opencode,
  pi,
  transferCodexSession,
} from "@ai-hero/sandcastle";

const shared = { extraArgs: ["--flag"], env: { A: "a" }, captureSessions: false } as const;
const reviewed: CodexOptions = { approvalsReviewer: "auto_review", effort: "a-new-level" };

export const agents: AgentProvider[] = [
  codex("m", { ...shared, ...reviewed }),
  pi("m", { ...shared, thinking: "a-new-level", sessionStorage: { hostSessionsDir: "/s" } }),
  cursor("m", { ...shared, sessionStorage: { sandboxChatsDir: "/s" } }),
  opencode("m", { ...shared, variant: "high", sessionStorage: { sandboxExportDir: "/s" } }),
  copilot("m", { ...shared, effort: "a-new-level" }),
  // @ts-expect-error there are only two reviewers
  codex("m", { approvalsReviewer: "auto" }),
  // @ts-expect-error Cursor has no levels
  cursor("m", { effort: "high" }),
];

export const lookups: Promise<HostSessionLookup>[] = [
  findCodexSessionOnHost("id"),
  pi("m").sessionStorage.findByIdOnHost("id"),
];
export const moved: string = transferCodexSession("", "/a", "/b");
