// Credentials in git's config stay on the host.
import assert from "node:assert/strict";
import { join } from "node:path";
import { lines } from "../support/assertions.mjs";
import { mergeToHead } from "../support/jobs.mjs";
import { addSubmodule, runSteps } from "../support/private-git.mjs";
import { mountingProvider } from "../support/sandboxes/bind-mount.mjs";
import { bwrapSandbox, needsBwrap, withBwrap } from "../support/sandboxes/bwrap.mjs";
import { container, needsEngine } from "../support/sandboxes/docker.mjs";
import { test } from "../support/test.mjs";

/** Each credential is `hunter2-` and the name of its place. */
function addCredentials(s, repo, name) {
  const config = (...args) => s.git("-C", repo, "config", ...args);
  const secret = (place) => `hunter2-${name}-${place}`;
  const gitDir = s.git("-C", repo, "rev-parse", "--absolute-git-dir");
  config("remote.up.url", `https://me:${secret("password")}@git.invalid/a.git`);
  config("remote.up.pushurl", `https://${secret("user")}@git.invalid/a.git`);
  config(`url.https://x:${secret("rewrite")}@git.invalid/.insteadOf`, "short:");
  config("http.https://git.invalid/.extraheader", `Authorization: basic ${secret("header")}`);
  config("http.proxy", `http://me:${secret("proxy")}@proxy.invalid`);
  config("remote.up.proxy", `me:${secret("bare-proxy")}@proxy.invalid:8080`);
  config("http.https://git.invalid/.proxy", `me:${secret("url-proxy")}@proxy.invalid:8080`);
  config("core.sshCommand", `sshpass -p ${secret("ssh")} ssh`);
  config("lfs.url", `https://me:${secret("lfs")}@git.invalid/lfs`);
  config("credential.helper", `!echo password=${secret("helper")}; :`);
  s.write(join(gitDir, "credentials"), `https://me:${secret("store")}@git.invalid\n`);
  for (const [place, folder] of Object.entries({ inside: gitDir, outside: s.home })) {
    const text = `[http]\nextraheader = Authorization: ${secret(place)}\n`;
    config("--add", "include.path", s.write(join(folder, `${name}.inc`), text));
  }
  config("extensions.worktreeConfig", "true");
  config("--worktree", "http.extraheader", `Authorization: ${secret("worktree")}`);
}

/** Shell that prints each credential in the environment, git's settings, or any mounted file. */
const SEARCH = `{
  env; git config --list; git -C lib config --list
  cut -d ' ' -f 5 /proc/self/mountinfo | grep -vE '^/($|(proc|sys|dev|usr|etc|opt|bin|sbin|lib[^/]*)(/|$))' |
    while read -r mount; do
      [ -w "$mount" ] || case $mount in *sandcastle*|*git*|/home/agent*) ;; *) continue ;; esac
      grep -rahs -D skip 'hunter[2]-' "$mount"
    done
} | grep -ao 'hunter[2]-[a-z-]*' | sort -u`;

for (const [where, needs, sandbox, options] of [
  ["bwrap, head", needsBwrap, bwrapSandbox, {}],
  ["bwrap, a worktree", needsBwrap, bwrapSandbox, { ...mergeToHead, submodules: true }],
  ["docker, head", needsEngine, container, {}],
  ["a custom provider, a worktree", needsBwrap, (s) => mountingProvider(s.shared), mergeToHead],
]) {
  test(`${where}: no credential can be read inside`, { needs: [needs] }, async (s) => {
    addSubmodule(s);
    s.commit("control", "hunter2-control\n");
    addCredentials(s, s.repo, "top");
    addCredentials(s, "lib", "lib");
    s.git("config", "submodule.lib.url", "https://me:hunter2-submodule@git.invalid/lib.git");
    s.git("config", "--global", "http.extraheader", "Authorization: hunter2-global");
    const script = [SEARCH, "git config remote.up.url"];
    const done = await runSteps(s, script, { ...options, sandbox: sandbox(s) });
    assert.deepEqual(lines(done.stdout), ["hunter2-control", "https://git.invalid/a.git"]);
  });
}

test("head: nor can those of a submodule whose git folder is inside it", withBwrap, async (s) => {
  s.init(join(s.repo, "lib"));
  s.git("submodule", "add", "-q", "./lib", "lib");
  s.git("commit", "-qm", "lib");
  s.commit("control", "hunter2-control\n");
  assert.ok(s.exists("lib/.git/config"));
  addCredentials(s, "lib", "lib");
  assert.equal((await runSteps(s, [SEARCH])).stdout, "hunter2-control");
});
