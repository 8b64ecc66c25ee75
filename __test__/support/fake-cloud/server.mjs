// The HTTP and WebSocket server behind both fake clouds.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { Socket } from "node:net";
import { buffer } from "node:stream/consumers";
import { WebSocketServer } from "ws";
import { startMachine } from "./machine.mjs";

export const TOKEN = "dummy-cloud-token";

/** Lets this process connect only to one loopback port, and sends Vercel's requests there. */
export function allowOnly(url) {
  const [{ connect }, { fetch }, refused] = [Socket.prototype, globalThis, []];
  Socket.prototype.connect = function (...args) {
    const { host, port } = [args[0]].flat()[0];
    if (`http://${host}:${port}` === url) return connect.apply(this, args);
    refused.push(`${host}:${port}`);
    throw new Error(`A test may connect only to ${url}`);
  };
  // Vercel's SDK has no option for its address.
  globalThis.fetch = (to, init) => fetch(String(to).replace(/^https:\/\/vercel\.com/, url), init);
  return () => {
    [Socket.prototype.connect, globalThis.fetch] = [connect, fetch];
    assert.deepEqual(refused, []);
  };
}

export class HttpError extends Error {
  constructor(status, message = "refused") {
    super(message);
    this.status = status;
  }
}

/**
 * Starts a fake cloud. `define(cloud)` returns the routes, each keyed by a pattern for
 * `<method> <path>`, where a WebSocket's method is `WS`. A route returns JSON, or uses `response`.
 */
export async function startCloud(s, define) {
  const [server, sockets] = [createServer(), new WebSocketServer({ noServer: true })];
  await once(server.listen(0, "127.0.0.1"), "listening");
  const [machines, overrides] = [[], []];
  const cloud = {
    url: `http://127.0.0.1:${server.address().port}`,
    /** By id, until they are deleted. */
    sandboxes: new Map(),
    /** The body of each request that made a sandbox. */
    created: [],
    /** Every command that was sent. */
    commands: [],
    requests: [],
    add(id, body, fields) {
      const sandbox = { id, body, machine: startMachine(s, body.env), ...fields };
      machines.push(sandbox.machine);
      cloud.created.push(body);
      cloud.sandboxes.set(id, sandbox);
      return sandbox;
    },
    /** Sends the next `times` matching requests to `handler(proceed, request)`. */
    intercept(pattern, handler, times = Number.POSITIVE_INFINITY) {
      overrides.push({ pattern, handler, times });
    },
    dropSockets() {
      for (const socket of sockets.clients) socket.terminate();
    },
  };
  const routes = Object.entries(define(cloud));

  function dispatch(method, incoming, extras) {
    const url = new URL(incoming.url, cloud.url);
    const line = `${method} ${url.pathname}`;
    cloud.requests.push(line);
    const request = { ...extras, headers: incoming.headers, query: url.searchParams };
    const proceed = async () => {
      const token = url.searchParams.get("token") ?? incoming.headers.authorization?.slice(7);
      if (token !== TOKEN) throw new HttpError(401, `Bad token ${token}`);
      for (const [pattern, route] of routes) {
        const match = new RegExp(`^${pattern.replaceAll("*", "([^/]+)")}$`).exec(line);
        if (match) return route(request, ...match.slice(1));
      }
      throw new HttpError(404, `No route for ${line}`);
    };
    const override = overrides.find(({ pattern, times }) => times > 0 && pattern.test(line));
    if (!override) return proceed();
    override.times -= 1;
    return (async () => override.handler(proceed, request))();
  }

  server.on("request", async (incoming, response) => {
    const reply = (status, value) =>
      response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(value));
    try {
      const raw = await buffer(incoming);
      const isJson = raw.length > 0 && incoming.headers["content-type"] === "application/json";
      const body = isJson ? JSON.parse(raw) : undefined;
      const value = await dispatch(incoming.method, incoming, { raw, body, response });
      if (!response.headersSent) reply(200, value ?? {});
    } catch ({ status = 500, message }) {
      if (!response.headersSent) reply(status, { message, error: { message } });
    }
  });
  server.on("upgrade", (incoming, connection, head) => {
    connection.on("error", () => {});
    const accept = () =>
      new Promise((resolve) => sockets.handleUpgrade(incoming, connection, head, resolve));
    dispatch("WS", incoming, { accept }).catch(({ status = 500 }) => {
      connection.end(`HTTP/1.1 ${status} Refused\r\n\r\n`);
    });
  });

  const release = allowOnly(cloud.url);
  s.defer(async () => {
    await Promise.all(machines.map((machine) => machine.stop()));
    cloud.dropSockets();
    server.close().closeAllConnections();
    release();
  });
  return cloud;
}
