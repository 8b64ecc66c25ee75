// A fake of Daytona's API.
import { randomUUID } from "node:crypto";
import { CLOUD_HOME, commandLog } from "./machine.mjs";
import { HttpError, startCloud } from "./server.mjs";

const PREFIXES = { stdout: "\x01\x01\x01", stderr: "\x02\x02\x02" };

/** Like Daytona's daemon, which reads output with a shell: whole lines only, and no NUL. */
function labeller(log) {
  const pending = { stdout: "", stderr: "" };
  const write = (stream, data) => {
    const lines = (pending[stream] + data.toString("latin1").replaceAll("\0", "")).split("\n");
    pending[stream] = lines.pop();
    const labelled = lines.map((line) => `${PREFIXES[stream]}${line}\n`).join("");
    if (labelled) log.add(Buffer.from(labelled, "latin1"));
  };
  const flush = () => {
    for (const stream in pending) if (pending[stream]) write(stream, "\n");
  };
  return { write, flush };
}

/** Daytona's API and toolbox as `@daytona/sdk` uses them. */
export const startDaytona = (s) =>
  startCloud(s, (cloud) => {
    const sessions = new Map();
    const named = (key) =>
      [...cloud.sandboxes.values()].find(({ id, body }) => key === id || key === body.name);
    const find = (key) => {
      if (!named(key)) throw new HttpError(404, "No such sandbox");
      return named(key);
    };
    const session = (id, name) => {
      find(id);
      if (!sessions.has(name)) throw new HttpError(404, "session not found");
      return sessions.get(name);
    };
    const describe = ({ id, body: { name, labels } }) => ({
      ...{ id, name, labels, state: "started" },
      toolboxProxyUrl: `${cloud.url}/toolbox`,
    });
    const SESSION = "/toolbox/*/process/session/*";

    return {
      "POST /api/sandbox"({ body }) {
        if (named(body.name)) throw new HttpError(409, "The name is taken");
        return describe(cloud.add(randomUUID(), body));
      },
      "GET /api/sandbox/*": (_, key) => describe(find(key)),
      async "DELETE /api/sandbox/*"(_, key) {
        const sandbox = find(key);
        await sandbox.machine.stop();
        cloud.sandboxes.delete(sandbox.id);
        return describe(sandbox);
      },
      "GET /toolbox/*/work-dir": () => ({ dir: `${CLOUD_HOME}/work dir` }),
      "GET /toolbox/*/user-home-dir": () => ({ dir: CLOUD_HOME }),
      async "POST /toolbox/*/process/execute"({ body }, id) {
        const output = await find(id).machine.run(["sh", "-c", body.command]);
        return { exitCode: output ? 0 : 1, result: String(output ?? "") };
      },
      "POST /toolbox/*/process/session"({ body }, id) {
        sessions.set(body.sessionId, { machine: find(id).machine, log: commandLog(), sockets: [] });
      },
      [`DELETE ${SESSION}`](_, id, name) {
        const { machine, sockets } = session(id, name);
        sessions.delete(name);
        for (const socket of sockets) socket.close();
        machine.run(["sh", "-c", `kill -TERM -$(cat /tmp/.${name})`]);
      },
      [`POST ${SESSION}/exec`]({ body }, id, name) {
        cloud.commands.push(body.command);
        const current = session(id, name);
        const { write, flush } = labeller(current.log);
        // Its stdin stays open, as an asynchronous command's does.
        const script = `echo $$ >/tmp/.${name}; ${body.command}`;
        current.program = current.machine.start(["sh", "-c", script], write);
        current.echo = body.suppressInputEcho ? undefined : write;
        current.ended = current.program.exited.then((code) => {
          // The shell records the exit code, so a killed shell records none.
          if (code === 137) return new Promise(() => {});
          flush();
          current.exitCode = code;
        });
        return { cmdId: "only" };
      },
      [`POST ${SESSION}/command/only/input`]({ body: { data } }, id, name) {
        const { program, echo } = session(id, name);
        program.write(data);
        echo?.("stdout", Buffer.from(data));
      },
      [`GET ${SESSION}/command/only`]: (_, id, name) => ({ exitCode: session(id, name).exitCode }),
      async [`WS ${SESSION}/command/only/logs`]({ accept }, id, name) {
        const { log, sockets, ended } = session(id, name);
        const socket = await accept();
        sockets.push(socket);
        log.follow((bytes) => socket.send(bytes));
        await ended;
        socket.close();
      },
      async "POST /toolbox/*/files/bulk-upload"({ raw, headers }, id) {
        const type = { "content-type": headers["content-type"] };
        const form = await new Response(raw, { headers: type }).formData();
        const content = Buffer.from(await form.get("files[0].file").arrayBuffer());
        const write = ["sh", "-c", 'cat >"$0"', form.get("files[0].path")];
        if (!(await find(id).machine.run(write, content))) throw new HttpError(400, "Can't write");
      },
      async "POST /toolbox/*/files/bulk-download"({ body: { paths }, response }, id) {
        const content = await find(id).machine.run(["cat", paths[0]]);
        const form = new FormData();
        form.set(content ? "file" : "error", new Blob([content ?? "No such file"]), paths[0]);
        const reply = new Response(form);
        const bytes = Buffer.from(await reply.arrayBuffer());
        response.writeHead(200, Object.fromEntries(reply.headers)).end(bytes);
      },
    };
  });
