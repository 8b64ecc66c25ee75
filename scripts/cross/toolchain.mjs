// Installs Rust and zig, which compiles and links for every target, into a cache folder.
import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { fail, run, succeeds } from "../commands.mjs";

const RUST = "1.94.0";
const ZIG = "0.17.1";
const ZIGBUILD = "0.24.1";

/** The standard libraries that conda-forge has. The others are compiled from `rust-src`. */
export const PREBUILT_STD = [
  "x86_64-unknown-linux-gnu",
  "aarch64-unknown-linux-gnu",
  "x86_64-apple-darwin",
  "aarch64-apple-darwin",
];

export const CACHE = join(
  process.env.XDG_CACHE_HOME || join(homedir(), ".cache"),
  "sandcastle-cross",
);

const NEEDS = {
  cc: {
    probe: ["cc", "--version"],
    advice: "a C compiler, for Rust's build scripts (Debian: apt-get install gcc libc6-dev)",
  },
  micromamba: {
    probe: ["micromamba", "--version"],
    advice: "micromamba, to install Rust from conda-forge (https://mamba.readthedocs.io)",
  },
  python: {
    probe: ["python3", "-c", "import ensurepip, venv"],
    advice: "python3 with venv, to install zig from PyPI (Debian: apt-get install python3-venv)",
  },
};

const conda = [...["rust", "rust-src"], ...PREBUILT_STD.map((triple) => `rust-std-${triple}`)].map(
  (name) => `${name}=${RUST}`,
);
const pypi = [`ziglang==${ZIG}`, `cargo-zigbuild==${ZIGBUILD}`];

export const rust = {
  folder: join(CACHE, `rust-${RUST}`),
  installer: NEEDS.micromamba,
  install(folder) {
    const channel = ["--override-channels", "--channel", "conda-forge"];
    run("micromamba", ["create", "--quiet", "--yes", "--prefix", folder, ...channel, ...conda]);
  },
};

export const zig = {
  folder: join(CACHE, `zig-${ZIG}-zigbuild-${ZIGBUILD}`),
  installer: NEEDS.python,
  install(folder) {
    run("python3", ["-m", "venv", folder]);
    const quiet = ["--quiet", "--disable-pip-version-check"];
    run(join(folder, "bin/pip"), ["install", ...quiet, "--only-binary", ":all:", ...pypi]);
  },
};

/** Written last, so that an interrupted installation is done again. */
const marker = ({ folder }) => join(folder, "installed");

/** Installs those of `tools` that are absent, or names everything that it lacks to do so. */
export function install(...tools) {
  if (process.platform === "win32") fail("Cross-compiling does not work on Windows. Use WSL.");
  const absent = tools.filter((tool) => !existsSync(marker(tool)));
  const needs = [NEEDS.cc, ...absent.map(({ installer }) => installer)];
  const missing = needs.filter(({ probe }) => !succeeds(...probe));
  if (missing.length > 0) {
    const lines = missing.map(({ advice }) => `  ${advice}`);
    fail(["Cross-compiling needs these, which are not on PATH:", ...lines].join("\n"));
  }
  for (const tool of absent) {
    console.error(`Installing ${tool.folder}`);
    mkdirSync(CACHE, { recursive: true });
    rmSync(tool.folder, { recursive: true, force: true });
    tool.install(tool.folder);
    writeFileSync(marker(tool), "");
  }
}
