// Undoes what a process left running when it died. Each line of stdin is its whole list of such
// things. On Windows this is the watcher itself, and reads for as long as the list is not empty.

let lists = "";
for await (const text of process.stdin.setEncoding("utf8")) {
  // The last whole line, and whatever the kill has cut short.
  lists = `${lists}${text}`.split("\n").slice(-2).join("\n");
}

if (lists !== "[]\n") {
  const { binding } = await import("./binding.js");
  const { newCall } = await import("./call.js");
  await binding.sweep(newCall(), lists);
}

export {};
