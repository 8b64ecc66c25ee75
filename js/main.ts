#!/usr/bin/env node
// The `sandcastle` command. If the addon can't load, it prints the reason without a stack trace.
await import("./cli.js").catch((error: Error) => {
  if (error.name !== "AddonError") throw error;
  console.error(error.message);
  process.exitCode = 1;
});

export {};
