// Each built-in agent's `sessionStorage`, called directly.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { claudeCode, codex, copilot, cursor, opencode, pi } from "@ai-hero/sandcastle";
import { lines } from "../support/assertions.mjs";
import { bindMountProvider } from "../support/sandboxes/bind-mount.mjs";
import { test } from "../support/test.mjs";

const jsonl = (...entries) => entries.map((entry) => `${JSON.stringify(entry)}\n`).join("");

/** A new sandbox, and the argument of a transfer to or from it. */
async function open(s, sessionId, customise) {
  const handle = await bindMountProvider(customise).provider.create({
    worktreePath: s.shared,
    env: {},
  });
  const transfer = { handle, sessionId, hostCwd: s.repo, sandboxCwd: s.shared };
  return { transfer, home: handle.sandboxHomedir };
}

const rolloutPath = (home, id) => join(home, `.codex/sessions/2026/01/02/rollout-t-${id}.jsonl`);

function rollout(cwd, ordinal, parent) {
  const history_base = parent && {
    thread_id: parent.id,
    end_ordinal_exclusive: ordinal,
    end_byte_offset: Buffer.byteLength(parent.text),
  };
  return jsonl({ ordinal, type: "session_meta", payload: { cwd, history_base } });
}

/** Three sessions in `cwd`, each a fork of the one before. */
function sessionLineage(cwd) {
  const a = rollout(cwd, 0);
  const b = rollout(cwd, 1, { id: "a", text: a });
  return { a, b, c: rollout(cwd, 2, { id: "b", text: b }) };
}

test("a codex fork is transferred with its ancestors, and its offsets into them are corrected", async (s) => {
  const { sessionStorage } = codex("m");
  const held = (home) => ["a", "b", "c"].map((id) => s.read(rolloutPath(home, id)));
  const [first, second] = [await open(s, "c"), await open(s, "c")];
  for (const [id, text] of Object.entries(sessionLineage(s.shared))) {
    s.write(rolloutPath(first.home, id), text);
  }

  await sessionStorage.captureToHost(first.transfer);
  assert.deepEqual(held(s.home), Object.values(sessionLineage(s.repo)));
  await sessionStorage.resumeIntoSandbox(second.transfer);
  assert.deepEqual(held(second.home), Object.values(sessionLineage(s.shared)));

  const movedOn = sessionLineage(s.repo).b + jsonl({ ordinal: 2 });
  s.write(rolloutPath(s.home, "b"), movedOn);
  await sessionStorage.captureToHost(second.transfer);
  assert.deepEqual(held(s.home), Object.values({ ...sessionLineage(s.repo), b: movedOn }));
});

test("a codex fork whose parent is missing or is itself is refused", async (s) => {
  const { transfer } = await open(s, "a");
  for (const [id, error] of [
    ["gone", /session gone not found in/],
    ["a", /fork of itself/],
    ["../a", /not a usable/],
  ]) {
    s.write(rolloutPath(s.home, "a"), rollout(s.repo, 1, { id, text: "" }));
    await assert.rejects(codex("m").sessionStorage.resumeIntoSandbox(transfer), error);
  }
});

test("an id that is a path, a pattern or an option is refused", async (s) => {
  for (const make of [claudeCode, codex, pi, cursor, opencode, copilot]) {
    const { sessionStorage } = make("m");
    for (const id of ["../x", "..", "*", "--help", "a\nb"]) {
      const { transfer } = await open(s, id);
      await assert.rejects(sessionStorage.captureToHost(transfer), /not a usable session id/);
      await assert.rejects(sessionStorage.resumeIntoSandbox(transfer), /not a usable session id/);
    }
  }
  assert.deepEqual(readdirSync(s.home), []);
});

test("a file name from the sandbox can't lead out of the host's session folder", async (s) => {
  const { transfer } = await open(s, "a", ({ sandboxHomedir }) => ({
    exec: async () => ({
      stdout: `${sandboxHomedir}/.codex/sessions/../../rollout-t-a.jsonl\n`,
      stderr: "",
      exitCode: 0,
    }),
  }));
  await assert.rejects(codex("m").sessionStorage.captureToHost(transfer), /is not a session file/);
  assert.deepEqual(readdirSync(s.home), []);
});

test("cursor's database is copied byte for byte, between the chosen folders", async (s) => {
  const [hostChatsDir, sandboxChatsDir] = [s.file("outside"), s.file("in $side")];
  const { sessionStorage } = cursor("m", { sessionStorage: { hostChatsDir, sandboxChatsDir } });
  const file = (root, cwd) => join(root, createHash("md5").update(cwd).digest("hex"), "a/store.db");
  const { transfer } = await open(s, "a");
  const bytes = Buffer.from([0, 0xff, 0xc3, 13, 10]);
  const inside = s.write(file(sandboxChatsDir, s.shared), bytes);

  await sessionStorage.captureToHost(transfer);
  s.write(inside, "");
  await sessionStorage.resumeIntoSandbox(transfer);
  assert.deepEqual(readFileSync(inside), bytes);
  assert.equal((await sessionStorage.findByIdOnHost("a")).path, file(hostChatsDir, s.repo));
});

test("copilot's folders are rewritten, and nothing else", async (s) => {
  const events = (cwd) => jsonl({ data: { context: { gitRoot: cwd, cwd }, text: s.shared } });
  const { transfer, home } = await open(s, "a");
  s.write(join(home, ".copilot/session-state/a/events.jsonl"), events(s.shared));
  const { sessionStorage } = copilot("m");
  await sessionStorage.captureToHost(transfer);
  assert.equal(await sessionStorage.readHostSession(s.repo, "a"), events(s.repo));
});

test("a pi session from another folder is filed under the sandbox's", async (s) => {
  s.write(
    join(s.home, ".pi/agent/sessions/--gone--/t_a.jsonl"),
    jsonl({ type: "session", cwd: "/gone" }),
  );
  const { transfer, home } = await open(s, "a");
  await pi("m").sessionStorage.resumeIntoSandbox(transfer);
  const folder = `-${s.shared.replaceAll("/", "-")}--`;
  assert.deepEqual(lines(s.read(home, ".pi/agent/sessions", folder, "t_a.jsonl")).map(JSON.parse), [
    { type: "session", cwd: s.shared },
  ]);
});

test("a failed opencode export gives the command and its stderr", async (s) => {
  s.program("opencode", "echo no such session >&2; exit 3");
  const { transfer } = await open(s, "a", () => ({ sandboxTmpdir: s.tmp }));
  await assert.rejects(
    opencode("m").sessionStorage.captureToHost(transfer),
    /`opencode export 'a' > .*` exited with code 3: no such session/,
  );
});
