#!/usr/bin/env node
// The `sandcastle` command.
import { binding } from "./binding.js";
import { enter } from "./call.js";

process.exitCode = await enter((call) => binding.cli(call, process.argv.slice(2)));
