#!/usr/bin/env node
// The `sandcastle` command.
import "./addon-or-exit.js";
import { binding } from "./binding.js";
import { invokeTopLevel } from "./call.js";

// With nobody reading, as after `| head`, the command stops and cleans up, and says nothing.
const unread = new AbortController();
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE" && error.code !== "EIO") throw error;
  unread.abort();
});
process.stderr.on("error", () => {});

process.exitCode = await invokeTopLevel(
  (call) => binding.cli(call, process.argv.slice(2)),
  unread.signal,
);
