// A real Gitea, on loopback. `scripts/test-forges` installs it.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { until } from "../assertions.mjs";
import { outerEnv } from "../scratch.mjs";

export const forgesFolder = outerEnv.SANDCASTLE_TEST_FORGES;

export const needsForges = () =>
  forgesFolder ? undefined : 'the forges are not installed: eval "$(scripts/test-forges)"';

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await new Promise((resolve) => server.close(resolve));
  return port;
}

/** Starts it with the public repository `owner/project`, which becomes `origin`, and a `stranger`. */
export async function startGitea(s) {
  const [port, folder] = [await freePort(), join(s.root, "gitea")];
  const url = `http://127.0.0.1:${port}`;
  const config = s.write(
    join(folder, "app.ini"),
    `I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = ${folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = ${port}
ROOT_URL = ${url}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1$16
[api]
MAX_RESPONSE_ITEMS = 10
[cron.update_checker]
ENABLED = false
`,
  );
  const program = join(forgesFolder, "gitea/bin/gitea");
  const gitea = (...args) =>
    execFileSync(program, ["-c", config, ...args], { encoding: "utf8", stdio: "pipe" });
  gitea("migrate");
  const tokenOf = (name) => {
    const user = ["--username", name, "--password", "testtest1", "--email", `${name}@example.com`];
    return /[0-9a-f]{40}/.exec(
      gitea("admin", "user", "create", ...user, "--must-change-password=false", "--access-token"),
    )[0];
  };
  const [token, strangersToken] = ["owner", "stranger"].map(tokenOf);
  const server = spawn(program, ["-c", config, "web"], { stdio: "ignore" });
  s.defer(() => server.kill("SIGKILL") && once(server, "exit"));
  await until("Gitea", () =>
    fetch(`${url}/api/healthz`).then(
      ({ ok }) => ok,
      () => false,
    ),
  );

  const client = (token) => async (method, path, body) => {
    const route = path.startsWith("/") ? path : `/repos/owner/project/${path}`;
    const headers = { authorization: `token ${token}`, "content-type": "application/json" };
    const response = await fetch(`${url}/api/v1${route}`, {
      method,
      headers,
      body: JSON.stringify(body),
    });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${route}: ${response.status} ${text}`);
    return text ? JSON.parse(text) : undefined;
  };
  const api = client(token);
  await api("POST", "/user/repos", { name: "project" });
  s.git("remote", "add", "origin", `${url}/owner/project.git`);
  s.git("-c", `http.extraheader=Authorization: token ${token}`, "push", "-q", "origin", "main");
  await until("the first push", async () => !(await api("GET", "/repos/owner/project")).empty);
  return { url, token, strangersToken, api, asStranger: client(strangersToken) };
}
