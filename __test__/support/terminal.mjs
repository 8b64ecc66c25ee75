import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import { until } from "./assertions.mjs";
import { writeScript } from "./script.mjs";
import { quote } from "./shell-agent.mjs";
import { needsProgram } from "./test.mjs";

export const needsTmux = needsProgram("tmux");

/** Starts `main` (see `writeScript`) on a real terminal, in a tmux server of its own. */
export function startInTerminal(s, main, data, { columns = 101, rows = 31, prefix = [] } = {}) {
  const script = writeScript(s, main, data);
  const note = (name) => join(s.root, `terminal.${name}`);
  const server = ["-u", "-f", "/dev/null", "-S", note("socket")];
  const tmux = (...args) => execFileSync("tmux", [...server, ...args], { encoding: "utf8" });
  const node = [...prefix, process.execPath, script.path].map(quote).join(" ");

  // The shell outlives the script, to report what a user's prompt would be left with.
  s.write(
    note("sh"),
    `trap : INT
stty -g >${note("before")}
sh -c ${quote(`echo $$ >${note("pid")}; exec ${node}`)}
echo $? >${note("code")}
stty -g >${note("after")}
: >${note("done")}
exec sleep 300
`,
  );
  tmux("new-session", "-d", "-x", `${columns}`, "-y", `${rows}`, "-c", s.repo, "sh", note("sh"));
  s.defer(() => spawnSync("tmux", [...server, "kill-server"]));

  const screen = () => tmux("capture-pane", "-p", "-J", "-S", "-200");
  const waitFor = (what, probe) => until(() => `${what}. The screen:\n${screen()}`, probe);
  return {
    tmux,
    screen,
    waitFor,
    shows: (text) => waitFor(`"${text}"`, () => screen().includes(text)),
    type: (text) => tmux("send-keys", "-l", text),
    press: (...keys) => tmux("send-keys", ...keys),
    resize: (x, y) => tmux("resize-window", "-x", `${x}`, "-y", `${y}`),
    kill: (signal) => process.kill(Number(s.read(note("pid"))), signal),
    closeWindow: () => tmux("kill-server"),
    firstSettings: () => s.read(note("before")),
    async ended() {
      await waitFor("the script to end", () => s.exists(note("done")));
      return {
        code: Number(s.read(note("code"))),
        restored: s.read(note("after")) === s.read(note("before")),
        value: script.value(),
      };
    },
  };
}
