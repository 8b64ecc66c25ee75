// Stands in for the Claude Code CLI in print mode: its flags, its stream and its session files.
// The reply is the output of $CLAUDE_SCRIPT, which gets the prompt on stdin and its number as $TURN.
// What the script writes to `>&3` is printed at once.
const { spawnSync } = require("node:child_process");
const { randomUUID } = require("node:crypto");
const fs = require("node:fs");
const { join } = require("node:path");

const args = process.argv.slice(2);
const cwd = process.cwd();
const projects = join(process.env.HOME, ".claude", "projects");
const folder = join(projects, cwd.replace(/[^A-Za-z0-9]/g, "-"));
const print = (line) => console.log(JSON.stringify(line));

function findSession(id) {
  const folders = fs.existsSync(projects) ? fs.readdirSync(projects) : [];
  return [folder, ...folders.map((name) => join(projects, name))]
    .map((dir) => join(dir, `${id}.jsonl`))
    .find(fs.existsSync);
}

const parent = args.includes("--resume") ? args[args.indexOf("--resume") + 1] : undefined;
const parentFile = parent && findSession(parent);
if (parent && !parentFile) {
  console.error(`No conversation found with session ID: ${parent}`);
  process.exit(1);
}
const continues = parent && !args.includes("--fork-session");
const id = continues ? parent : randomUUID();
const history = parent ? fs.readFileSync(parentFile, "utf8").trim().split("\n") : [];
const turn = history.filter((line) => JSON.parse(line).type === "user").length + 1;
const prompt = fs.readFileSync(0, "utf8");

print({ type: "system", subtype: "init", session_id: id });
const script = spawnSync("sh", ["-c", process.env.CLAUDE_SCRIPT], {
  input: prompt,
  encoding: "utf8",
  env: { ...process.env, TURN: turn },
  stdio: ["pipe", "pipe", "inherit", ...(process.env.CLAUDE_SCRIPT.includes(">&3") ? [1] : [])],
});
// Node may handle its own SIGTERM on another thread, while this one goes on to write a session.
if (script.signal === "SIGTERM") process.exit(143);
const text = script.stdout.trim();
const usage = {
  input_tokens: 100 * turn,
  cache_creation_input_tokens: 20,
  cache_read_input_tokens: 3000,
  output_tokens: 4,
};
const reply = { type: "assistant", cwd, message: { content: [{ type: "text", text }], usage } };
history.push(JSON.stringify({ type: "user", cwd, message: { content: prompt } }));
history.push(JSON.stringify(reply));
fs.mkdirSync(folder, { recursive: true });
fs.writeFileSync(continues ? parentFile : join(folder, `${id}.jsonl`), `${history.join("\n")}\n`);
print(reply);
print({ type: "result", result: text, is_error: false });
process.exitCode = script.status;
