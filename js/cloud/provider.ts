// A cloud sandbox's life: ordered, set up, used through a handle, and always destroyed.
import { setTimeout as sleep } from "node:timers/promises";
import type * as Api from "../../index.js";
import { binding } from "../binding.js";
import { unwrap } from "../outcome.js";
import { createIsolatedSandboxProvider } from "../providers.js";
import { check, checkOptions, type Rule, TEXT } from "./checks.js";
import { Commands } from "./commands.js";
import { copyFileOut, copyIn } from "./copy.js";
import { within } from "./limit.js";
import { isGone, type Machine, type Order } from "./machine.js";
import { shield, shielded } from "./sdk.js";
import { quote } from "./shell.js";

const DEFAULT_TAIL_CHARS = 65536;

/** A cloud refuses to delete a sandbox while that is changing state. */
const DESTROY_PAUSES_MS = [200, 1000, 3000];

/** Set-up has no caller's signal, and a sandbox that never answers must still be destroyed. */
const SET_UP_PATIENCE_MS = 60_000;

/** For each call that cleans up. One that is never answered counts as failed. */
const CLEAN_UP_LIMIT_MS = 30_000;

const EXEC_RULES: Record<string, Rule> = {
  cwd: TEXT,
  stdin: TEXT,
  sudo: ["a boolean", (value) => typeof value === "boolean"],
  onLine: ["a function", (value) => typeof value === "function"],
  signal: ["an AbortSignal", (value) => value instanceof AbortSignal],
};

interface Cloud {
  name: string;
  options: Api.NoSandboxOptions | undefined;
  rules: Record<string, Rule>;
  /** What no error may show, besides the values of `env`. */
  secrets(): unknown[];
  /** Loads the SDK and refuses what can't work. It makes nothing in the cloud. */
  prepare(request: Api.IsolatedCreateOptions): Promise<Order>;
}

export function cloudProvider(cloud: Cloud): ReturnType<typeof createIsolatedSandboxProvider> {
  const { name, options, rules } = cloud;
  checkOptions(`${name}()`, options, rules, ["env", "maxOutputTailChars"]);
  // noSandbox() has just the options that all providers share, so its check is theirs.
  unwrap(binding.noSandbox({ env: options?.env, maxOutputTailChars: options?.maxOutputTailChars }));
  return createIsolatedSandboxProvider({
    name,
    env: options?.env,
    create: (request) => open(cloud, { ...request, env: request?.env ?? {} }),
  });
}

export function noTerminal(provider: string, remedy: string): Error {
  return new Error(`The ${provider} sandbox provider does not support interactiveExec. ${remedy}`);
}

async function open(
  cloud: Cloud,
  request: Api.IsolatedCreateOptions,
): Promise<Api.IsolatedSandboxHandle> {
  const guard = shield(cloud.name, [...cloud.secrets(), ...Object.values(request.env)]);
  const order = await cloud.prepare(request);
  const giveBack = async (machine: Machine | undefined): Promise<void> => {
    try {
      if (machine) await destroy(shielded(machine, guard));
    } finally {
      await within(CLEAN_UP_LIMIT_MS, order.disconnect?.());
    }
  };

  let machine: Machine | undefined;
  try {
    machine = await guard(() => order.start());
    const tailChars = cloud.options?.maxOutputTailChars ?? DEFAULT_TAIL_CHARS;
    return await setUp(shielded(machine, guard), tailChars, () => giveBack(machine));
  } catch (error) {
    machine ??= await within(CLEAN_UP_LIMIT_MS, order.findStray()).catch(() => undefined);
    await giveBack(machine).catch((leak: Error) => {
      throw new Error(`${(error as Error).message}\n${leak.message}`, { cause: error });
    });
    throw error;
  }
}

async function setUp(
  machine: Machine,
  tailChars: number,
  giveBack: () => Promise<void>,
): Promise<Api.IsolatedSandboxHandle & { sandboxHomedir: string | undefined }> {
  const late = `Sandbox ${machine.id} started, but does not answer`;
  const workspace = await within(SET_UP_PATIENCE_MS, machine.workspace(), late);
  const commands = new Commands(machine, workspace, tailChars);
  const script = `mkdir -p ${quote(workspace)} && mkdir -m 700 ${commands.folder} && printf %s ~`;
  const home = await within(
    SET_UP_PATIENCE_MS,
    commands.require("make the workspace", script),
    late,
  ).catch((error) => {
    commands.close();
    throw error;
  });

  let closing: Promise<void> | undefined;
  return {
    worktreePath: workspace,
    sandboxId: machine.id,
    sandboxHomedir: home.startsWith("/") ? home : undefined,
    async exec(command, options) {
      check("command", command, TEXT);
      checkOptions("exec()", options, EXEC_RULES);
      return commands.exec(command, options ?? {});
    },
    ...(machine.attach && { interactiveExec: commands.interactive.bind(commands) }),
    copyIn: (from, to) => copyIn(commands, from, to),
    copyFileOut: (from, to) => copyFileOut(commands, from, to),
    close() {
      commands.close();
      closing ??= giveBack().catch((error) => {
        // The next call tries again.
        closing = undefined;
        throw error;
      });
      return closing;
    },
  };
}

async function destroy(machine: Machine): Promise<void> {
  for (const pause of [...DESTROY_PAUSES_MS, undefined]) {
    try {
      return await within(CLEAN_UP_LIMIT_MS, machine.destroy());
    } catch (error) {
      if (isGone(error)) return;
      if (pause === undefined) {
        const reason = (error as Error).message;
        throw new Error(`Sandbox ${machine.id} may still be running, so delete it. ${reason}`);
      }
      await sleep(pause);
    }
  }
}
