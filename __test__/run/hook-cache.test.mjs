// A hook's `cache`.
import assert from "node:assert/strict";
import { mkdirSync, readdirSync, rmSync, truncateSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { createSandbox, createWorktree, run } from "@ai-hero/sandcastle";
import { assertExcludes, assertIncludes, fails, lines, until } from "../support/assertions.mjs";
import { cliSucceeds, imageWith, killWithWatcher } from "../support/cli/confined.mjs";
import { job, mergeToHead, onBranch } from "../support/jobs.mjs";
import { captureWarnings } from "../support/private-git.mjs";
import { mountingProvider } from "../support/sandboxes/bind-mount.mjs";
import { withBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, withEngine } from "../support/sandboxes/docker.mjs";
import { isolatedProvider } from "../support/sandboxes/isolated.mjs";
import { sandboxKinds } from "../support/sandboxes/kinds.mjs";
import { NO_LEFTOVERS } from "../support/scratch.mjs";
import { startScript } from "../support/script.mjs";
import { commit } from "../support/shell-agent.mjs";
import { needsProgram, test } from "../support/test.mjs";

const STORE = ".git/sandcastle/cache.v1";
const INSTALL = `mkdir -p deps/.bin deps/empty && cp lock deps/version && ln -sf ../version deps/.bin/link
  echo 'echo tool' >deps/tool && chmod 755 deps/tool && touch -t 200102030405 deps/tool`;

/** A project with a lock file. `work` runs an agent after the hook, and returns what it printed. */
function project(s) {
  s.commit(".gitignore", "deps\n");
  s.commit("lock", "1\n");
  const log = s.file("installs");
  const hook = (script = INSTALL, cache = {}) => ({
    command: `echo ran >>${log}; ${script}`,
    cache: { key: ["lock"], paths: ["deps"], ...cache },
  });
  const inSandbox = (...args) => ({ hooks: { sandbox: { onSandboxReady: [hook(...args)] } } });
  return {
    hook,
    inSandbox,
    installs: () => (s.exists(log) ? lines(s.read(log)).length : 0),
    entries: () =>
      (s.exists(STORE) ? readdirSync(STORE) : []).filter((it) =>
        s.exists(STORE, it, "manifest.json"),
      ),
    async work(script, options) {
      const done = await run(job(script, { ...mergeToHead, ...inSandbox(), ...options }));
      return done.stdout.trim();
    },
  };
}

/** An isolated sandbox whose workspace has the same path each time, as a real one's has. */
function isolated(s) {
  const worktreePath = join(s.root, "workspace");
  rmSync(worktreePath, { recursive: true, force: true });
  return isolatedProvider(() => ({ worktreePath })).provider;
}

const kinds = [
  { where: "isolated", needs: [], sandbox: isolated },
  ...sandboxKinds.filter(({ where }) => where !== "isolated"),
  {
    where: "privatePaths",
    ...withEngine,
    sandbox: (s) => container(s, { privatePaths: ["deps"] }),
  },
];

for (const { where, needs, sandbox } of kinds) {
  test(`${where}: the hook runs once for each key, and no agent changes what is saved`, {
    needs,
  }, async (s) => {
    const { work, installs } = project(s);
    const look =
      "cat deps/.bin/link; deps/tool; ls -d deps/empty; date -r deps/tool +%Y; echo bad | tee deps/version >deps/tool";
    const seen = () => work(look, { sandbox: sandbox(s) }).then((text) => lines(text).join(" "));
    assert.deepEqual(
      [await seen(), await seen(), await seen(), installs()],
      [...Array(3).fill("1 tool deps/empty 2001"), 1],
    );
    s.commit("lock", "2\n");
    assert.deepEqual([await seen(), installs()], ["2 tool deps/empty 2001", 2]);
    s.commit("lock", "1\n");
    assert.deepEqual([await seen(), installs()], ["1 tool deps/empty 2001", 2]);
    assert.deepEqual(s.leftovers(), NO_LEFTOVERS);
  });
}

for (const list of ["onWorktreeReady", "onSandboxReady"]) {
  test(`a host's ${list} hook is cached, also for a handle`, async (s) => {
    const { work, hook, installs } = project(s);
    const hooks = { host: { [list]: [hook()] } };
    await work(":", { hooks });
    const { sandbox } = job(":");
    const handle = await s.open(createSandbox({ branch: "b", sandbox, hooks }));
    assert.deepEqual([s.read(handle.worktreePath, "deps/version"), installs()], ["1\n", 1]);
  });
}

test("another command, other paths or another image is another key", withEngine, async (s) => {
  const { work, inSandbox, installs } = project(s);
  const images = [container(s), container(s, { imageName: imageWith(s, { other: "" }) })];
  const variants = [
    inSandbox(),
    inSandbox(`${INSTALL}; :`),
    inSandbox(INSTALL, { paths: ["deps", "more"] }),
  ];
  variants.push(...images.map((sandbox) => ({ sandbox })));
  for (const options of [...variants, ...variants]) await work(":", options);
  assert.equal(installs(), variants.length);
});

test("eight runs in two processes that start together install once", async (s) => {
  const { inSandbox, installs } = project(s);
  const [gate, waiting] = [s.gate(), s.file("waiting")];
  const main = async ({ run, job }, { options, waiting }) => {
    const { appendFileSync } = await import("node:fs");
    const onEvent = (event) =>
      /Waiting for another run/.test(JSON.stringify(event)) && appendFileSync(waiting, ".");
    const start = () => run(job("cat deps/version", { ...options, onEvent }));
    return (await Promise.all([1, 2, 3, 4].map(start))).map(({ stdout }) => stdout.trim());
  };
  const options = { ...mergeToHead, ...inSandbox(`${gate.wait}; ${INSTALL}`) };
  const scripts = [1, 2].map(() => startScript(s, main, { options, waiting }).succeeded);
  await until("seven to wait", () => s.exists(waiting) && s.read(waiting).length === 7);
  gate.open();
  const seen = (await Promise.all(scripts)).flatMap(({ value }) => value);
  assert.deepEqual([seen, installs()], [Array(8).fill("1"), 1]);
});

test("a hook that fails, times out or is killed saves nothing, and those that waited run it", async (s) => {
  const { work, inSandbox, hook, installs, entries } = project(s);
  await fails(work(":", inSandbox(`${INSTALL}; exit 3`)), "ExecError");
  const slow = { ...hook(`${INSTALL}; sleep 60`), timeoutMs: 500 };
  await fails(work(":", { hooks: { sandbox: { onSandboxReady: [slow] } } }), "HookTimeoutError");
  assert.deepEqual(entries(), []);

  const gate = s.gate();
  const options = {
    ...mergeToHead,
    ...inSandbox(`${INSTALL}; ${gate.wait}; echo done >deps/version`),
  };
  const killed = startScript(s, ({ run, job }, options) => run(job(":", options)), options);
  await gate.reached(killed.succeeded);
  const events = [];
  const waiting = work("cat deps/version", { ...options, onEvent: (it) => events.push(it) });
  await until("the run to wait", () => JSON.stringify(events).includes("Waiting for another run"));
  const before = installs();
  await killWithWatcher(killed);
  gate.open();
  assert.deepEqual(
    [await waiting, await work("cat deps/version", options), installs()],
    ["done", "done", before + 1],
  );
});

test("nothing is saved from an agent's commits or files that the user has not taken", async (s) => {
  const { work, inSandbox, entries } = project(s);
  const install = inSandbox("mkdir -p deps; cat extra >deps/version || echo clean >deps/version");
  await run(job(commit("extra", "poison"), onBranch("committed")));
  await run(job("echo poison >extra", onBranch("loose")));
  await run(
    job(
      "echo extra >>$(git rev-parse --git-common-dir)/info/exclude; echo poison >extra; touch keep",
      onBranch("ignored"),
    ),
  );
  rmSync(join(s.worktreeFolder("ignored"), "keep"));
  const branches = [["committed", "HEAD"], ["stacked", "committed"], ["loose"], ["ignored"]];
  for (const branch of branches) {
    assert.equal(await work("cat deps/version", { ...install, ...onBranch(...branch) }), "poison");
  }
  assert.deepEqual(entries(), []);
  assert.equal(await work("cat deps/version", install), "clean");
  assert.equal(entries().length, 1);
});

test("under head, the user's own files are neither replaced nor saved", async (s) => {
  const { work, inSandbox, installs, entries } = project(s);
  const [install, head] = [
    inSandbox("mkdir -p deps; touch deps/made"),
    { branchStrategy: { type: "head" } },
  ];
  s.write("deps/mine", "mine");
  await work(":", { ...install, ...head });
  assert.deepEqual(entries(), []);
  assert.equal(await work("ls deps", install), "made");
  await work(":", { ...install, ...head });
  assert.deepEqual([s.read("deps/mine"), installs()], ["mine", 3]);

  rmSync("deps", { recursive: true });
  assert.deepEqual(
    [await work("ls deps", { ...install, ...head }), installs(), s.status()],
    ["made", 3, []],
  );
});

test("under head, a private folder is cached, and the user's own stays", withEngine, async (s) => {
  const { work, installs } = project(s);
  s.write("deps/version", "mine");
  const options = {
    sandbox: container(s, { privatePaths: ["deps"] }),
    branchStrategy: { type: "head" },
  };
  assert.deepEqual(
    [await work("cat deps/version", options), await work("cat deps/version", options)],
    ["1", "1"],
  );
  assert.deepEqual(
    [installs(), readdirSync("deps"), s.read("deps/version")],
    [1, ["version"], "mine"],
  );
});

test(
  "what is saved under head, beside an agent's ignored files, is for head alone",
  withEngine,
  async (s) => {
    const { work, inSandbox } = project(s);
    s.commit(".gitignore", "deps\nextra\n");
    const install = inSandbox("cat extra >deps/version || echo clean >deps/version");
    const seen = (options) =>
      work("cat deps/version", {
        ...install,
        sandbox: container(s, { privatePaths: ["deps"] }),
        ...options,
      });
    await run(job("echo poison >extra"));
    assert.deepEqual(
      [await seen({ branchStrategy: { type: "head" } }), await seen()],
      ["poison", "clean"],
    );
  },
);

test("a provider's own mount is not cached", withBwrap, async (s) => {
  const { work, inSandbox, entries } = project(s);
  const warnings = captureWarnings(s);
  s.write(`${s.home}/volume/old`, "");
  const sandbox = mountingProvider(s.shared, { deps: `${s.home}/volume` });
  await work(":", { sandbox, ...inSandbox("touch deps/new") });
  assertIncludes(warnings(), "Cannot cache deps: one of the sandbox's mounts is there");
  assert.deepEqual([readdirSync(`${s.home}/volume`), entries()], [["new", "old"], []]);
});

test("paths that were too large are not copied again until the limit changes", async (s) => {
  const { work, inSandbox, entries } = project(s);
  const install = inSandbox(`mkdir deps; head -c $(cat ${s.file("size")}) /dev/zero >deps/file`);
  const saved = async (bytes, limit) => {
    s.write(s.file("size"), `${bytes}`);
    s.git("config", "sandcastle.cacheSize", limit);
    await work(":", install);
    return entries().length;
  };
  assert.deepEqual(
    [await saved(7e6, "6m"), await saved(1, "6m"), await saved(7e6, "8m")],
    [0, 0, 1],
  );
});

test("a reused worktree keeps what its agent installed, and a copy of the user's is replaced", async (s) => {
  const { work, inSandbox } = project(s);
  await work(":");
  const handle = await s.open(createWorktree(onBranch("b")));
  await handle.run(job("touch deps/added", inSandbox()));
  await handle.run(job(":", inSandbox()));
  assert.ok(s.exists(handle.worktreePath, "deps/added"));

  s.write("deps/stale", "");
  assert.equal(await work("ls deps | xargs", { copyToWorktree: ["deps"] }), "empty tool version");
  assert.deepEqual(readdirSync("deps"), ["stale"]);
});

test("a Python environment and absolute links work in the next worktree", {
  needs: [needsProgram("python3")],
}, async (s) => {
  const { work, inSandbox, installs } = project(s);
  const install = inSandbox(`python3 -m venv --without-pip deps && ln -s "$PWD/lock" deps/link
    printf '#!%s/deps/bin/python\\nimport sys; print(sys.prefix)' "$PWD" >deps/bin/tool && chmod +x deps/bin/tool`);
  const look =
    '[ "$(deps/bin/tool)" = "$PWD/deps" ] && . deps/bin/activate && cat "$VIRTUAL_ENV/link"';
  assert.deepEqual(
    [await work(look, install), await work(look, install), installs()],
    ["1", "1", 1],
  );
});

test("a link that the hook makes is saved as a link, and nothing is read through one", async (s) => {
  const { work, inSandbox, entries } = project(s);
  const warnings = captureWarnings(s);
  s.write(join(s.home, "private/key"), "secret");
  const linked = inSandbox(`ln -s ${s.home}/private deps`);
  await work(":", linked);
  assert.equal(await work("readlink deps", linked), join(s.home, "private"));
  await work(":", inSandbox(`ln -s ${s.home} deps`, { paths: ["deps/private"] }));
  assertIncludes(warnings(), "Cannot save deps/private in the cache");
  assert.equal(entries().length, 1);
});

test("a workspace's packages are found by globs, from a subfolder", async (s) => {
  const { work, inSandbox, installs } = project(s);
  for (const name of ["a", "b c"]) s.commit(`app/packages/${name}/package.json`, name);
  const cache = { key: ["packages/*/package.json"], paths: ["deps", "packages/*/deps"] };
  const install = inSandbox(
    'for it in packages/*; do mkdir "$it/deps"; cp "$it/package.json" "$it/deps"; done',
    cache,
  );
  const seen = () => work("cat packages/*/deps/*", { ...install, cwd: "app" });
  assert.deepEqual([await seen(), await seen(), installs()], ["ab c", "ab c", 1]);
  s.commit("app/packages/a/package.json", "new");
  assert.deepEqual([await seen(), installs()], ["newb c", 2]);
});

test("a damaged entry is dropped, and the hook runs instead", async (s) => {
  const { work, installs, entries } = project(s);
  const warnings = captureWarnings(s);
  await work(":");
  truncateSync(join(STORE, entries()[0], "files/deps/version"));
  assert.deepEqual(
    [
      await work("cat deps/version"),
      await work("cat deps/version"),
      await work("cat deps/version"),
    ],
    ["1", "1", "1"],
  );
  assertIncludes(warnings(), "Cannot restore deps from the cache: the saved files are incomplete");
  assert.deepEqual([installs(), s.leftovers()], [2, NO_LEFTOVERS]);
});

test("the least recently used entries go once the cache is over its size", async (s) => {
  const { work, inSandbox, installs, entries } = project(s);
  const warnings = captureWarnings(s);
  const sized = (megabytes, tag) =>
    inSandbox(`mkdir deps; head -c ${megabytes}000000 /dev/zero >deps/${tag}`);
  s.git("config", "sandcastle.cacheSize", "10m");
  for (const tag of ["a", "b", "a", "c", "a"]) await work(":", sized(4, tag));
  assert.deepEqual([installs(), entries().length], [3, 2]);
  await work(":", sized(11, "large"));
  assertIncludes(warnings(), "sandcastle.cacheSize");
  assert.equal(entries().length, 2);

  s.git("config", "sandcastle.cacheSize", "0");
  await work(":", sized(4, "a"));
  assert.equal(installs(), 5);
  s.git("config", "sandcastle.cacheSize", "lots");
  await assert.rejects(work(":"), /sandcastle\.cacheSize is "lots"/);
});

test("clean removes unfinished and expired entries, and the rest only when asked", async (s) => {
  const { work, inSandbox, entries } = project(s);
  await work(":");
  const [expired] = entries();
  utimesSync(join(STORE, expired, "manifest.json"), 0, 0);
  s.write(join(STORE, "killed/files/deps/half"), "");
  assertIncludes(
    await cliSucceeds(s, ["clean", "-n"]),
    "Would remove hook cache killed (unfinished)",
  );
  assert.equal(readdirSync(STORE).length, 2);
  await cliSucceeds(s, ["clean"]);
  assert.deepEqual(readdirSync(STORE), []);

  await work(":", inSandbox());
  assertExcludes(await cliSucceeds(s, ["clean"]), "Removed");
  assertIncludes(await cliSucceeds(s, ["clean", "--cache"]), "Removed hook cache", "(1 MB)");
  assert.deepEqual(entries(), []);
});

test("a key that matches nothing caches nothing, and says so", async (s) => {
  const { work, inSandbox, installs } = project(s);
  const warnings = captureWarnings(s);
  for (const _ of [1, 2]) await work(":", inSandbox(INSTALL, { key: ["lcok"] }));
  assertIncludes(warnings(), `cache.key's "lcok" matches no file`);
  assert.equal(installs(), 2);
});

test("bad paths are refused before the hook runs", async (s) => {
  const { work, inSandbox, installs } = project(s);
  const cases = [
    [{ paths: [] }, "cache.paths can't be empty"],
    [{ key: undefined }, "cache.key"],
    [{ paths: ["../deps"] }, "must be below cwd"],
    [{ paths: ["."] }, "must be below cwd"],
    [{ paths: ["~/.npm"] }, "must be below cwd"],
    [{ key: ["/etc/passwd"] }, "must be below cwd"],
    [{ paths: [".git/hooks"] }, "outside .git"],
    [{ paths: ["**/deps"] }, "its only wildcard"],
  ];
  for (const [cache, phrase] of cases) {
    await assert.rejects(work(":", inSandbox(INSTALL, cache)), ({ message }) =>
      message.includes(phrase),
    );
  }
  assert.deepEqual([installs(), s.leftovers()], [0, NO_LEFTOVERS]);
});

test("tracked files are never restored over", async (s) => {
  const { work, inSandbox, installs, entries } = project(s);
  const warnings = captureWarnings(s);
  await work(":", inSandbox(INSTALL, { paths: ["deps", "README.md"] }));
  assertIncludes(warnings(), "git tracks README.md");
  assert.deepEqual([installs(), entries()], [1, []]);
});

test("a mount among the paths is neither saved nor emptied", withEngine, async (s) => {
  const { work, entries } = project(s);
  const hostPath = join(s.home, "lib");
  mkdirSync(hostPath);
  const sandbox = container(s, {
    privatePaths: ["deps"],
    mounts: [{ hostPath, sandboxPath: "deps/lib" }],
  });
  for (const name of ["first", "second"]) {
    s.write(join(hostPath, name), "");
    await work(":", { sandbox });
  }
  assert.deepEqual([readdirSync(hostPath), entries()], [["first", "second"], []]);
});

test("nothing is saved from a copy of the user's files, or from a sandbox that an agent has had", async (s) => {
  const { work, inSandbox, entries } = project(s);
  s.write("deps/edited", "");
  await work(":", { copyToWorktree: ["deps"] });
  assert.deepEqual(entries(), []);

  const handle = await s.open(createWorktree(mergeToHead));
  const bump = `rm -r deps; ${commit("lock", "$(cat lock)1")}`;
  await handle.run(job(bump, { ...inSandbox(), maxIterations: 2 }));
  assert.equal(entries().length, 1);
});

test("under head, nothing is saved if the key changes during the hook", withEngine, async (s) => {
  const { work, inSandbox, entries } = project(s);
  const [gate, sandbox] = [s.gate(), container(s, { privatePaths: ["deps"] })];
  const options = { ...inSandbox(`${gate.wait}; ${INSTALL}`), branchStrategy: { type: "head" } };
  const running = work(":", { ...options, sandbox });
  await gate.reached(running);
  s.commit("lock", "2\n");
  gate.open();
  await running;
  assert.deepEqual(entries(), []);
});

test("once saving has failed, runs no longer wait for each other", async (s) => {
  const { work, inSandbox, installs } = project(s);
  const gate = s.gate();
  const makesNothing = inSandbox(`[ $(wc -l <${s.file("installs")}) = 1 ] || { ${gate.wait}; }`);
  await work(":", makesNothing);
  const both = [work(":", makesNothing), work(":", makesNothing)];
  await until("both hooks to begin", () => installs() === 3);
  gate.open();
  await Promise.all(both);
});
