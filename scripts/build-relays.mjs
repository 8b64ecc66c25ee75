// Builds the relay for `egress`: a static Linux program, whatever this machine is.
import { execFileSync } from "node:child_process";
import { copyFileSync } from "node:fs";
import { join } from "node:path";

const TRIPLES = { x64: "x86_64-unknown-linux-musl", arm64: "aarch64-unknown-linux-musl" };

/** Rust's musl targets carry their own C library, so its own linker is all that they need. */
function build(triple) {
  const stdio = ["ignore", "pipe", "inherit"];
  const run = (program, args, env) => execFileSync(program, args, { stdio, env, encoding: "utf8" });
  if (!run("rustup", ["target", "list", "--installed"]).includes(triple))
    run("rustup", ["target", "add", triple]);
  const args = [
    "--package=sandcastle-relay",
    "--profile=relay",
    `--target=${triple}`,
    "--message-format=json-render-diagnostics",
  ];
  const env = { ...process.env, RUSTFLAGS: "-Clinker=rust-lld -Ctarget-feature=+crt-static" };
  const messages = run("cargo", ["build", "--quiet", ...args], env)
    .trim()
    .split("\n");
  return messages.map((line) => JSON.parse(line).executable).find(Boolean);
}

/** Returns whether all were built. All but `egress` works without them, so a failure only warns. */
export function buildRelays(dist, architectures = Object.keys(TRIPLES)) {
  const buildOne = (architecture) => {
    try {
      copyFileSync(build(TRIPLES[architecture]), join(dist, `relay-linux-${architecture}`));
      return true;
    } catch (error) {
      console.error(
        `No relay for ${architecture} was built, so egress won't work there: ${error.message}`,
      );
      return false;
    }
  };
  return architectures.map(buildOne).every(Boolean);
}
