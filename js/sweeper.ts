// Started by the watcher once a process has died with agents or containers still running.
import { text } from "node:stream/consumers";
import { binding } from "./binding.js";
import { newCall } from "./call.js";

await binding.sweep(newCall(), await text(process.stdin));
