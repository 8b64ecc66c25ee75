// A GitHub with state, on loopback. Its requests and replies are checked against the real one's description.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { addRemote } from "../backlog.mjs";
import { checkRequest } from "./openapi.mjs";

export const TOKEN = "ghp_0123456789abcdefghijklmnopqrstuvwxyz";

/** The handler of each route below the repository. It returns a body, or a status with a body. */
function routesOf(github, remote) {
  const { issues, pulls, comments, reviews, lineComments, jobs } = github;
  const byNumber = (list, number) => list.find((it) => it.number === Number(number));
  const link = (kind, number) => `https://github.example/acme/app/${kind}/${number}`;
  const blockersOf = ({ blockedBy = [] }) => blockedBy.map((number) => byNumber(issues, number));
  const issueJson = ({ blockedBy, ...issue }) => ({
    ...issue,
    html_url: link("issues", issue.number),
    issue_dependencies_summary: {
      blocked_by: blockersOf({ blockedBy }).filter((it) => it.state === "open").length,
    },
  });
  const pullJson = ({ head, base, ...pull }) => ({
    ...pull,
    html_url: link("pull", pull.number),
    head: { ref: head, sha: remote.git("rev-parse", head) },
    base: { ref: base },
  });
  const on = (list) => (number) =>
    list.filter((it) => it.on === Number(number)).map(({ on: _, ...it }) => it);
  return {
    "GET ": () => ({ full_name: "acme/app", private: false, default_branch: "main" }),
    "GET /collaborators/{username}/permission": (login) => ({
      permission: login === "maintainer" ? "write" : "read",
    }),
    "GET /issues": (_, query) => {
      const hasLabel = ({ labels }) =>
        !query.has("labels") || labels.some(({ name }) => name === query.get("labels"));
      return issues.filter((it) => it.state === query.get("state") && hasLabel(it)).map(issueJson);
    },
    "GET /issues/{issue_number}": (number) => issueJson(byNumber(issues, number)),
    "PATCH /issues/{issue_number}": (number, _, body) =>
      issueJson(Object.assign(byNumber(issues, number), body)),
    "GET /issues/{issue_number}/dependencies/blocked_by": (number) =>
      blockersOf(byNumber(issues, number)).map(issueJson),
    "GET /issues/{issue_number}/comments": on(comments),
    "POST /issues/{issue_number}/comments": (number, _, { body }) => {
      github.add(comments, Number(number), "maintainer", { body });
      return { status: 201, body: { body } };
    },
    "GET /pulls": (_, query) =>
      pulls.filter(({ head }) => `acme:${head}` === query.get("head")).map(pullJson),
    "POST /pulls": (_, __, body) => {
      pulls.push({ ...body, number: 1000 + pulls.length, state: "open" });
      return { status: 201, body: pullJson(pulls.at(-1)) };
    },
    "GET /pulls/{pull_number}": (number) => pullJson(byNumber(pulls, number)),
    "GET /pulls/{pull_number}/reviews": on(reviews),
    "GET /pulls/{pull_number}/comments": on(lineComments),
    "GET /commits/{ref}/check-runs": (sha) => ({
      check_runs: jobs
        .filter((job) => job.sha === sha)
        .map(({ id, name }) => ({
          id,
          name,
          status: "completed",
          conclusion: "failure",
          app: { slug: "github-actions" },
        })),
    }),
    "GET /commits/{ref}/status": () => ({ statuses: [] }),
    "GET /actions/jobs/{job_id}/logs": (id) => ({
      status: 302,
      location: `${github.logsUrl}/${id}`,
    }),
  };
}

async function listen(s, handle) {
  const problems = [];
  const server = createServer((request, response) =>
    handle(request, response).catch((error) => {
      problems.push(error);
      response.writeHead(400).end();
    }),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  s.defer(() => {
    server.closeAllConnections();
    server.close();
    assert.deepEqual(problems, []);
  });
  return `http://127.0.0.1:${server.address().port}`;
}

/** One page of a list, and the header that names the next. */
function paged(list, url) {
  const [size, page] = [
    Number(url.searchParams.get("per_page") ?? 30),
    Number(url.searchParams.get("page") ?? 1),
  ];
  url.searchParams.set("page", page + 1);
  const headers = page * size < list.length ? { link: `<${url}>; rel="next"` } : {};
  return [list.slice((page - 1) * size, page * size), headers];
}

/**
 * Serves the public repository `acme/app` as GitHub Enterprise does, with a bare `origin`. Only
 * `maintainer` has write access. `fail(request)` may return a status and headers to answer with,
 * which replace the reply after the request has taken effect if `isLate`.
 */
export async function startGitHub(s) {
  const [remote, lists] = [
    addRemote(s),
    ["issues", "pulls", "comments", "reviews", "lineComments", "jobs", "requests"],
  ];
  let ids = 0;
  const github = {
    ...Object.fromEntries(lists.map((name) => [name, []])),
    remote,
    fail: () => undefined,
    add: (list, on, login, fields) => list.push({ id: ++ids, on, user: { login }, ...fields }),
    open(title, fields) {
      const [number, labels] = [github.issues.length + 1, [{ name: "agent" }]];
      const issue = { number, title, labels, state: "open", updated_at: "2020-01-01T00:00:00Z" };
      github.issues.push({
        ...issue,
        created_at: issue.updated_at,
        user: { login: "maintainer" },
        ...fields,
      });
    },
  };
  const routes = Object.entries(routesOf(github, remote));
  github.logsUrl = await listen(s, async ({ url, headers }, response) => {
    assert.equal(headers.authorization, undefined);
    response.end(github.jobs.find(({ id }) => `/${id}` === url).log);
  });
  const address = await listen(s, async (request, response) => {
    const url = new URL(request.url, address);
    const line = `${request.method} ${url.pathname.replace("/api/v3/repos/acme/app", "")}`;
    assert.equal(request.headers.authorization, `Bearer ${TOKEN}`);
    github.requests.push(line);
    const failure = github.fail(line);
    const refuse = () =>
      response.writeHead(failure.status, failure.headers).end('{"message":"No"}');
    if (failure && !failure.isLate) return refuse();

    const match = (route) => new RegExp(`^${route.replace(/\{.*?\}/, "([^/]+)")}$`).exec(line);
    const [route, handler] =
      routes.find(([route]) => match(route)) ?? assert.fail(`Not served: ${line}`);
    const sent = JSON.parse((await text(request)) || "null");
    const reply = checkRequest(
      request.method,
      `/repos/{owner}/{repo}${route.split(" ")[1]}`,
      url.searchParams,
      sent,
    );
    const result = handler(match(route)[1], url.searchParams, sent);
    if (failure) return refuse();
    const { status, body, location } =
      typeof result.status === "number" ? result : { status: 200, body: result };
    const [page, headers] = Array.isArray(body)
      ? paged(body, url)
      : [body, location ? { location } : {}];
    const json = reply(status, page);
    const etag = `"${createHash("sha1")
      .update(json + headers.link)
      .digest("hex")}"`;
    if (request.headers["if-none-match"] === etag) return response.writeHead(304).end();
    response.writeHead(status, { ...headers, etag }).end(json);
  });
  return Object.assign(github, {
    options: { url: address, repository: "acme/app", label: "agent", token: TOKEN },
  });
}
