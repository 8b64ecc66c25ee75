// Runs Cargo for other platforms, with the cached toolchains.
import { copyFileSync, existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { CHECKOUT, run } from "../commands.mjs";
import { addonFile, OLDEST_GLIBC, OLDEST_MACOS } from "./targets.mjs";
import { CACHE, install, PREBUILT_STD, rust, zig } from "./toolchain.mjs";

/** Apart from the usual builds, which another Rust makes. */
const TARGET_DIR = resolve(CHECKOUT, process.env.CARGO_TARGET_DIR ?? "target", "cross");
const STUBS = join(CACHE, "stubs");

const SYSTEMS = {
  // A shared library may otherwise import what its C library lacks, and fail only when loaded.
  glibc: { library: "libsandcastle.so", flags: ["-Clink-arg=-Wl,-z,defs"] },
  musl: {
    library: "libsandcastle.so",
    flags: ["-Clink-arg=-Wl,-z,defs", "-Ctarget-feature=-crt-static"],
  },
  macos: { library: "libsandcastle.dylib", flags: [`-Lframework=${STUBS}`] },
  // crt-static links the unwinder in, where it would be a DLL that Windows does not have.
  windows: {
    library: "sandcastle.dll",
    flags: ["-Ctarget-feature=+crt-static", `-Clink-arg=${join(STUBS, "exports.def")}`],
  },
};

function writeStub(path, text) {
  const file = join(STUBS, path);
  mkdirSync(dirname(file), { recursive: true });
  if (!existsSync(file) || readFileSync(file, "utf8") !== text)
    writeFileSync(file, text, { mode: 0o755 });
  return file;
}

function writeLinkerStubs() {
  // zig has no frameworks. These make macOS load the real ones, where it then finds the symbols.
  for (const name of ["CoreFoundation", "Security"]) {
    const lines = [
      "--- !tapi-tbd",
      "tbd-version: 4",
      "targets: [ arm64-macos, x86_64-macos ]",
      `install-name: /System/Library/Frameworks/${name}.framework/Versions/A/${name}`,
      "...",
    ];
    writeStub(`${name}.framework/${name}.tbd`, `${lines.join("\n")}\n`);
  }
  // napi insists on libnode for MinGW, though the addon looks Node's functions up as it loads.
  writeStub("libnode.dll", "");
  writeStub("libnode.a", "!<arch>\n");
  // zig is not given rustc's own list, and would export every symbol.
  writeStub("exports.def", "EXPORTS\nnapi_register_module_v1\n");
}

/** A compiler and archiver that only creates the files that it is asked for. */
const NULL_COMPILER = `#!/bin/sh
for arg; do
  # The cc crate takes a compiler that knows -? for Microsoft's.
  case $arg in '-?') exit 1 ;; *.o | *.a) : >>"$arg" ;; esac
done
`;

/** The environment for the cached Rust, whatever Rust and flags the user has chosen. */
function environment() {
  const bin = (tool) => join(tool.folder, "bin");
  return {
    ...process.env,
    PATH: [bin(rust), bin(zig), process.env.PATH].join(delimiter),
    RUSTC: join(bin(rust), "rustc"),
    CARGO: join(bin(rust), "cargo"),
    CARGO_TARGET_DIR: TARGET_DIR,
    RUSTFLAGS: undefined,
    CARGO_ENCODED_RUSTFLAGS: undefined,
    // Compiling the standard library is an unstable option, which this unlocks.
    RUSTC_BOOTSTRAP: "1",
    // A fifth smaller, for a build that takes a quarter longer.
    CARGO_PROFILE_RELEASE_LTO: "true",
    LIBNODE_PATH: STUBS,
    // Else a build for this machine's own platform would use its libraries.
    LIBZ_SYS_STATIC: "1",
    LIBGIT2_NO_PKG_CONFIG: "1",
    MACOSX_DEPLOYMENT_TARGET: OLDEST_MACOS,
  };
}

function rustflags({ triple, system }) {
  const flags = [
    ...SYSTEMS[system].flags,
    // Panic messages hold source paths, which would name the packer's home folder.
    `--remap-path-prefix=${process.env.CARGO_HOME ?? join(homedir(), ".cargo")}=/cargo`,
    `--remap-path-prefix=${rust.folder}=/rust`,
  ];
  return `--config=target.${triple}.rustflags=${JSON.stringify(flags)}`;
}

/** Gives Cargo several targets at once, so that one's last crate is compiled beside another's. */
function forTargets(targets, runCargo) {
  writeLinkerStubs();
  const hasStd = ({ triple }) => PREBUILT_STD.includes(triple);
  const [prebuilt, rest] = [targets.filter(hasStd), targets.filter((it) => !hasStd(it))];
  const options = (group) => ["--locked", ...group.map(rustflags)];
  if (prebuilt.length > 0) runCargo(prebuilt, options(prebuilt));
  if (rest.length > 0) runCargo(rest, [...options(rest), "-Zbuild-std=std,panic_unwind"]);
}

/** Runs clippy. It links nothing, so the dependencies' C code need not be compiled. */
export function check(targets) {
  install(rust);
  const compiler = writeStub("null-compiler", NULL_COMPILER);
  const tools = targets.flatMap(({ triple }) => [`CC_${triple}`, `AR_${triple}`]);
  const env = {
    ...environment(),
    ...Object.fromEntries(tools.map((name) => [name, compiler])),
    CARGO_TARGET_DIR: join(TARGET_DIR, "check"),
  };
  forTargets(targets, (group, options) => {
    const triples = group.map(({ triple }) => `--target=${triple}`);
    const args = ["clippy", "--all-targets", ...triples, ...options, "--", "-D", "warnings"];
    run(env.CARGO, args, { env });
  });
}

/** Builds the addons into `folder`, and returns their paths. */
export function buildAddons(targets, folder, profile) {
  install(rust, zig);
  const zigTarget = ({ triple, system }) =>
    system === "glibc" ? `--target=${triple}.${OLDEST_GLIBC}` : `--target=${triple}`;
  forTargets(targets, (group, options) => {
    const args = ["zigbuild", "--package=sandcastle", ...group.map(zigTarget), ...options];
    if (profile === "release") args.push("--release");
    run(join(zig.folder, "bin/cargo-zigbuild"), args, { env: environment() });
  });
  mkdirSync(folder, { recursive: true });
  return targets.map((target) => {
    const addon = join(folder, addonFile(target));
    // Writing over an addon would crash a process that has it loaded.
    rmSync(addon, { force: true });
    copyFileSync(join(TARGET_DIR, target.triple, profile, SYSTEMS[target.system].library), addon);
    return addon;
  });
}
