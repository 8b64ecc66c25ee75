// A value for every option that the types declare: this does not compile if one is missing.
// declared-options.test.mjs passes them to the addon, which warns of any that it does not read.
import type * as Api from "@ai-hero/sandcastle";
import type { BacklogOptions } from "@ai-hero/sandcastle/backlog";
import type { BwrapOptions } from "@ai-hero/sandcastle/sandboxes/bwrap";
import type { KubernetesOptions } from "@ai-hero/sandcastle/sandboxes/kubernetes";
import type { PodmanOptions } from "@ai-hero/sandcastle/sandboxes/podman";

/** Options whose members are the user's own, or are passed on unread. */
type Opaque =
  | "agent"
  | "fallback"
  | "tracker"
  | "forge"
  | "signal"
  | "schema"
  | "resources"
  | "tolerations"
  | "podOverrides";

/** `T` with every member required, at any depth. */
type Every<T> = T extends Api.SandboxProvider | ((...args: never[]) => unknown)
  ? T
  : { [Key in keyof T]-?: Key extends Opaque ? NonNullable<T[Key]> : Every<NonNullable<T[Key]>> };

export function callOptions(agent: Api.AgentProvider, sandbox: Api.SandboxProvider, cwd: string) {
  const hook = { command: "true", timeoutMs: 1, cache: { key: ["lock"], paths: ["deps"] } };
  const hooks = {
    host: { onWorktreeReady: [hook], onSandboxReady: [hook] },
    sandbox: { onSandboxReady: [{ ...hook, sudo: true }] },
  };
  const timeouts = {
    worktreeCreateMs: 1,
    copyToWorktreeMs: 1,
    gitSetupMs: 1,
    commitCollectionMs: 1,
    mergeToHostMs: 1,
  };
  const setup = { hooks, timeouts, copyToWorktree: ["file"] };
  const repo = { ...setup, cwd, trustRepoGitDrivers: true, submodules: true };
  const place = { sandbox, egress: { allow: [], secrets: {}, login: false } };
  const branch = { branch: "work", baseBranch: "main" };
  const branchStrategy = { type: "branch", ...branch } as const;
  const { signal } = new AbortController();
  const call = {
    agent,
    name: "n",
    env: {},
    signal,
    onEvent: () => {},
    prompt: "<x>",
    promptFile: "p",
    promptArgs: {},
  };
  const forge = { findPullRequest: () => null, createPullRequest: () => ({ number: 1, url: "" }) };
  const landing = { body: "b", draft: true, base: "main", forge };
  const loop = {
    maxIterations: 1,
    completionSignal: "done",
    idleTimeoutSeconds: 1,
    completionTimeoutSeconds: 1,
    logging: { type: "file", path: "log", verbose: true, onAgentStreamEvent: () => {} } as const,
    resumeSession: "id",
    forkSession: true,
    verify: { command: "true", timeoutMs: 1, maxRepairs: 1, protect: ["test"], concurrency: 1 },
    pullRequest: { ...landing, title: "t" },
    retry: { attempts: 1, maxWaitSeconds: 1, fallback: [agent] },
    budget: { tokens: 1, usd: 1 },
  };
  const output = { tags: ["x"], maxRetries: 1 };
  const { resumeSession: _id, forkSession: _fork, pullRequest: _pull, ...backlogLoop } = loop;
  const options: {
    runBacklog: Every<BacklogOptions>;
    run: Every<Api.RunInput>;
    interactive: Every<Api.InteractiveInput>;
    createSandbox: Every<Api.CreateSandboxOptions>;
    createWorktree: Every<Api.CreateWorktreeInput>;
    sandboxRun: Every<Api.SandboxRunOptions & Api.WithOutput<Api.OutputInput>>;
    sandboxInteractive: Every<Api.SandboxInteractiveOptions>;
    sandboxExec: Every<Api.SandboxExecOptions>;
    worktreeRun: Every<Api.WorktreeRunOptions & Api.WithOutput<Api.OutputInput>>;
    worktreeInteractive: Every<Api.WorktreeInteractiveOptions>;
    worktreeCreateSandbox: Every<Api.WorktreeCreateSandboxOptions>;
  } = {
    runBacklog: {
      ...{ ...call, ...backlogLoop, ...repo, ...place },
      tracker: { list: () => [], close: () => {} },
      review: { agent, prompt: "", promptFile: "p", promptArgs: {}, maxIterations: 1 },
      land: { ...landing, type: "pull-request" },
      ...{ maxParallel: 1, maxAttempts: 1, dryRun: true, watch: true, pollSeconds: 1 },
    },
    run: { ...call, ...loop, ...repo, ...place, branchStrategy, output, maxParallel: 1 },
    interactive: { ...call, ...repo, ...place, branchStrategy },
    createSandbox: { ...repo, ...branch, ...place },
    createWorktree: { ...repo, branchStrategy },
    sandboxRun: { ...call, ...loop, output: { _tag: "string", tag: "x", maxRetries: 1 } },
    sandboxInteractive: call,
    sandboxExec: { cwd: "/", stdin: "", sudo: true, signal, onLine: () => {} },
    worktreeRun: { ...call, ...loop, ...place, hooks, output },
    worktreeInteractive: { ...call, ...place, hooks },
    worktreeCreateSandbox: { ...setup, ...place },
  };
  return options;
}

const agent = { env: {}, extraArgs: ["--flag"], captureSessions: true };
const sessionStorage = { hostSessionsDir: "/a", sandboxSessionsDir: "/b" };

export const agentOptions: {
  claudeCode: Every<Api.ClaudeCodeOptions>;
  codex: Every<Api.CodexOptions>;
  pi: Every<Api.PiOptions>;
  cursor: Every<Api.CursorOptions>;
  opencode: Every<Api.OpenCodeOptions>;
  copilot: Every<Api.CopilotOptions>;
  acp: Every<Api.AcpOptions>;
} = {
  claudeCode: {
    ...agent,
    effort: "low",
    permissionMode: "plan",
    sessionStorage: { hostProjectsDir: "/a", sandboxProjectsDir: "/b" },
  },
  codex: { ...agent, effort: "low", approvalsReviewer: "user", sessionStorage },
  pi: { ...agent, thinking: "low", sessionStorage },
  cursor: { ...agent, sessionStorage: { hostChatsDir: "/a", sandboxChatsDir: "/b" } },
  opencode: {
    ...agent,
    variant: "high",
    agent: "plan",
    sessionStorage: { hostSessionsDir: "/a", sandboxExportDir: "/b" },
  },
  copilot: { ...agent, effort: "low", sessionStorage },
  acp: {
    name: "a",
    command: "a",
    env: {},
    captureSessions: true,
    authMethod: "key",
    sessionDirs: [],
  },
};

export function providerOptions(folder: string) {
  const common = { env: {}, maxOutputTailChars: 1 };
  const native = { ...common, mounts: [{ hostPath: folder, sandboxPath: folder, readonly: true }] };
  const db = { image: "i", env: {}, command: "c", entrypoint: "e", ready: "r", readyTimeoutMs: 1 };
  const docker: Every<Api.DockerOptions> = {
    ...native,
    imageName: "image",
    containerUid: 1,
    containerGid: 1,
    selinuxLabel: "z",
    network: "bridge",
    groups: [1],
    capDrop: ["ALL"],
    devices: ["/dev/null"],
    cpus: 1,
    memory: "1g",
    pidsLimit: 100,
    ports: [3000],
    privatePaths: ["node_modules"],
    services: { db },
  };
  const options: {
    noSandbox: Every<Api.NoSandboxOptions>;
    bwrap: Every<BwrapOptions>;
    docker: Every<Api.DockerOptions>;
    podman: Every<PodmanOptions>;
    kubernetes: Every<KubernetesOptions>;
  } = {
    noSandbox: common,
    bwrap: native,
    docker,
    podman: { ...docker, userns: false },
    kubernetes: {
      ...common,
      imageName: "image",
      namespace: "namespace",
      context: "context",
      resources: {},
      nodeSelector: {},
      tolerations: [],
      serviceAccountName: "account",
      runtimeClassName: "class",
      imagePullSecrets: [{ name: "secret" }],
      podOverrides: {},
      fullHistory: true,
      startTimeoutMs: 1,
      services: { db },
    },
  };
  return options;
}
