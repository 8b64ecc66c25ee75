// A fake of Vercel's sandbox API.
import { randomUUID } from "node:crypto";
import { StringDecoder } from "node:string_decoder";
import { quote } from "../shell-agent.mjs";
import { commandLog } from "./machine.mjs";
import { HttpError, startCloud, TOKEN } from "./server.mjs";

function describe({ id, body, status }) {
  const common = { status, createdAt: 0, updatedAt: 0, timeout: body.timeout ?? 300_000 };
  const machine = { memory: 4096, vcpus: 2, region: "iad1", cwd: "/vercel/sandbox" };
  return {
    sandbox: { ...common, name: id, currentSessionId: id, persistent: body.persistent ?? true },
    session: { ...common, ...machine, id, requestedAt: 0 },
    routes: [],
  };
}

/** A PTY from `script`, with the messages that Vercel's own CLI sends and expects. */
function serveTerminal(socket, machine, record) {
  const name = `/tmp/tty-${randomUUID()}`;
  let program;
  socket.on("message", (data, isBinary) => {
    if (isBinary) return program.write(data);
    const { type, command, args, env, cwd, cols, rows } = JSON.parse(data);
    const stty = `stty cols ${cols} rows ${rows}`;
    if (type === "resize") return machine.run(["sh", "-c", `${stty} <$(cat ${name})`]);
    const argv = [command, ...args].map(quote).join(" ");
    record(argv);
    program = machine.start(
      ["script", "-qefc", `tty >${name}; ${stty}; cd ${quote(cwd)}; exec ${argv}`, "/dev/null"],
      (_, output) => socket.send(output),
      Object.fromEntries(env.map((entry) => entry.split(/=(.*)/s, 2))),
    );
    program.exited.then((code) => {
      socket.send(JSON.stringify({ type: "exit", code }));
      socket.close();
    });
  });
}

/** Vercel's API as `@vercel/sandbox` uses it. `snapshots` lists those that stopping has taken. */
export const startVercel = (s) =>
  startCloud(s, (cloud) => {
    cloud.snapshots = [];
    const logs = new Map();
    const find = (id) => {
      if (!cloud.sandboxes.has(id)) throw new HttpError(404, "No such sandbox");
      return cloud.sandboxes.get(id);
    };
    const running = (id) => {
      if (find(id).status !== "running") throw new HttpError(410, "The sandbox has stopped");
      return find(id).machine;
    };
    const SESSION = "/api/v2/sandboxes/sessions/*";

    return {
      "POST /api/v[23]/sandboxes"({ body }) {
        if (cloud.sandboxes.has(body.name)) throw new HttpError(400, "The name is taken");
        return describe(cloud.add(body.name ?? randomUUID(), body, { status: "running" }));
      },
      "GET /api/v2/sandboxes/*": (_, id) => describe(find(id)),
      async "DELETE /api/v2/sandboxes/*"(_, id) {
        const sandbox = find(id);
        await sandbox.machine.stop();
        cloud.sandboxes.delete(id);
        return describe(sandbox);
      },
      async [`POST ${SESSION}/stop`](_, id) {
        await running(id).stop();
        const reply = describe(Object.assign(find(id), { status: "stopped" }));
        if (reply.sandbox.persistent) cloud.snapshots.push(id);
        return reply;
      },
      [`POST ${SESSION}/cmd`]({ body: { command, args, sudo, attachStdin } }, sessionId) {
        const argv = [...(sudo ? ["sudo"] : []), command, ...args];
        cloud.commands.push(argv.join(" "));
        const [id, log] = [randomUUID(), commandLog()];
        const decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
        const program = running(sessionId).start(argv, (stream, data) =>
          log.add({ stream, data: decoders[stream].write(data) }),
        );
        if (!attachStdin) program.end();
        const facts = { name: command, args, cwd: "/", exitCode: null, startedAt: 0 };
        const reply = { command: { id, sessionId, ...facts } };
        logs.set(id, { log, ...program, reply, bytesWritten: 0 });
        return reply;
      },
      [`POST ${SESSION}/cmd/*/stdin`]({ body: { data = "" } }, _, id) {
        const [command, bytes] = [logs.get(id), Buffer.from(data, "base64")];
        if (bytes.length > 0) command.write(bytes);
        command.bytesWritten += bytes.length;
        return { ...command.reply, bytesWritten: command.bytesWritten };
      },
      async [`GET ${SESSION}/cmd/*/logs`]({ response }, _, id) {
        response.writeHead(200, { "content-type": "application/x-ndjson" }).flushHeaders();
        logs.get(id).log.follow((entry) => response.write(`${JSON.stringify(entry)}\n`));
        await logs.get(id).exited;
        response.end();
      },
      async [`POST ${SESSION}/fs/write`]({ raw, headers }, id) {
        const unpack = ["tar", "-xozf", "-", "-C", headers["x-cwd"]];
        if (!(await running(id).run(unpack, raw))) throw new HttpError(400, "Can't write");
      },
      async [`POST ${SESSION}/fs/read`]({ body, response }, id) {
        const content = await running(id).run(["cat", body.path]);
        if (!content) throw new HttpError(404, "No such file");
        response.writeHead(200, { "content-type": "application/octet-stream" }).end(content);
      },
      [`POST ${SESSION}/interactive`]: (_, id) => ({
        url: `${cloud.url.replace("http", "ws")}/terminal/${id}`,
        token: TOKEN,
      }),
      async "WS /terminal/*"({ accept }, id) {
        const machine = running(id);
        serveTerminal(await accept(), machine, (argv) => cloud.commands.push(argv));
      },
    };
  });
