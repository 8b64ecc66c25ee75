// Cleans up what a killed process left running. Each line of stdin is a change to its clean-up
// records, as process/cleanup.rs writes them. On Windows this is the watcher too.
import { createInterface } from "node:readline";

const records = new Map<number, unknown>();
for await (const line of createInterface({ input: process.stdin })) {
  try {
    const [id, record]: [number?, unknown?] = JSON.parse(line);
    if (id === undefined) records.clear();
    else if (record === null) records.delete(id);
    else records.set(id, record);
  } catch {
    // The kill cut this line short.
  }
}

if (records.size > 0) {
  const { binding } = await import("./binding.js");
  const { newCall } = await import("./call.js");
  await binding.sweep(newCall(), JSON.stringify([...records.values()]));
}
