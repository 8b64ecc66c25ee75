// Running a script on a real terminal, through tmux.
import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import { until } from "./assertions.mjs";
import { isRunning } from "./proc.mjs";
import { writeScript } from "./script.mjs";
import { quote } from "./shell-agent.mjs";
import { needsProgram } from "./test.mjs";

export const needsTmux = needsProgram("tmux");

/** The output of `stty -g`, less the PENDIN flag, which macOS sets by itself on leaving raw mode. */
export const terminalSettings = (text) =>
  text.replace(/lflag=(\w+)/, (_, hex) => `lflag=${Number.parseInt(hex, 16) & ~0x2000_0000}`);

/** Starts `main` (see `writeScript`) on a real terminal, in a tmux server of its own. */
export function startInTerminal(s, main, data, { columns = 101, rows = 31, prefix = [] } = {}) {
  const script = writeScript(s, main, data);
  const file = (name) => join(s.root, `terminal.${name}`);
  const server = ["-u", "-f", "/dev/null", "-S", file("socket")];
  const tmux = (...args) => execFileSync("tmux", [...server, ...args], { encoding: "utf8" });
  const node = [...prefix, process.execPath, script.path].map(quote).join(" ");

  // The shell outlives the script, to record its exit code and the terminal's settings.
  s.write(
    file("sh"),
    `trap : INT
stty -g >${file("before")}
sh -c ${quote(`echo $$ >${file("pid")}; exec ${node}`)}
echo $? >${file("code")}
stty -g >${file("after")}
: >${file("done")}
exec sleep 300
`,
  );
  tmux("new-session", "-d", "-x", `${columns}`, "-y", `${rows}`, "-c", s.repo, "sh", file("sh"));
  s.defer(() => spawnSync("tmux", [...server, "kill-server"]));

  const settings = (when) => terminalSettings(s.read(file(when)));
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
    kill: (signal) => process.kill(Number(s.read(file("pid"))), signal),
    /** Resolves once the script has exited. */
    closeWindow() {
      tmux("kill-server");
      return until("the script to exit", () => !isRunning(s.read(file("pid"))));
    },
    firstSettings: () => settings("before"),
    async ended() {
      await waitFor("the script to end", () => s.exists(file("done")));
      return {
        code: Number(s.read(file("code"))),
        restored: settings("after") === settings("before"),
        value: script.value(),
      };
    },
  };
}
