// Runs the `sandcastle` command, which is written in Rust.
import { fs } from "./addon.js";
import { binding } from "./binding.js";
import { invokeTopLevel } from "./call.js";

// When stdout is closed, as by `| head`, the command stops and cleans up silently.
const closed = new AbortController();
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE" && error.code !== "EIO") throw error;
  closed.abort();
});
process.stderr.on("error", () => {});

const readDashboardFile = ([name]: [string]): Promise<string> =>
  fs.promises.readFile(new URL(`ui/${name}`, import.meta.url), "utf8");

process.exitCode = await invokeTopLevel(
  (call) => binding.cli(call, process.argv.slice(2), readDashboardFile),
  closed.signal,
);
