// Checks that macOS 11 has every library and symbol that an addon imports. The cross linker can't:
// it leaves what it does not know to be looked up at load, and its own list is of a later macOS.
//
// What it can't know: symbols that are looked up with dlsym, whether a call behaves as expected, and
// what 11.0 to 11.2 lack of 11.3's libSystem. PyObjC wraps most of a framework, not all, so a symbol
// that is reported may yet exist: check Apple's documentation.
import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fail, output, run } from "../commands.mjs";
import { OLDEST_MACOS } from "./targets.mjs";
import { CACHE, install, rust, zig } from "./toolchain.mjs";

/** Apple's list of libSystem's exports, and the frameworks as PyObjC read them from the 11.0 SDK. */
const WHEELS = {
  manylinux2010_x86_64: ["ziglang==0.10.1.post1"],
  macosx_10_9_x86_64: ["pyobjc-framework-Cocoa==7.0.1", "pyobjc-framework-Security==7.0.1"],
};
const FILES = {
  libSystem: ["ziglang/lib/libc/darwin/libSystem.11.tbd"],
  libiconv: ["ziglang/lib/libc/include/any-macos-any/iconv.h"],
  CoreFoundation: ["CoreFoundation/_metadata.py", "CoreFoundation/_static.py"],
  Security: ["Security/_metadata.py"],
};

const EXTRACT = `import glob, os, sys, zipfile
for path in glob.glob("*.whl"):
    with zipfile.ZipFile(path) as wheel:
        wheel.extractall(members=set(sys.argv[1:]) & set(wheel.namelist()))
    os.remove(path)`;

const references = {
  folder: join(CACHE, "macos-11-symbols"),
  installer: zig.installer,
  install(folder) {
    const python = join(zig.folder, "bin/python");
    const download = ["-m", "pip", "download", "--quiet", "--disable-pip-version-check"];
    const exactly = ["--no-deps", "--only-binary", ":all:", "--python-version", "3.8"];
    for (const [platform, wheels] of Object.entries(WHEELS)) {
      run(python, [...download, ...exactly, "--platform", platform, "--dest", folder, ...wheels]);
    }
    run(python, ["-c", EXTRACT, ...Object.values(FILES).flat()], { cwd: folder });
  },
};

/** The symbols of each library, by its install name. */
function macosLibraries(arch) {
  const read = (name) =>
    FILES[name].map((file) => readFileSync(join(references.folder, file), "utf8")).join("\n");
  const names = (name, pattern) =>
    new Set(Array.from(read(name).matchAll(pattern), (match) => `_${match[1]}`));
  const lists = [
    ...read("libSystem").matchAll(/- targets: +\[([^\]]*)\]\s+symbols: +\[([^\]]*)\]/g),
  ];
  const exported = lists.filter(([, targets]) => targets.includes(`${arch}-macos`));
  const framework = (name) => `/System/Library/Frameworks/${name}.framework/Versions/A/${name}`;
  return new Map([
    ["/usr/lib/libSystem.B.dylib", new Set(exported.flatMap((list) => list[2].split(/[\s,']+/)))],
    ["/usr/lib/libiconv.2.dylib", names("libiconv", /^extern .* (iconv\w*) \(/gm)],
    // cargo-zigbuild links this part of iconv too.
    ["/usr/lib/libcharset.1.dylib", new Set()],
    [framework("CoreFoundation"), names("CoreFoundation", /\b(k?CF\w+)/g)],
    [framework("Security"), names("Security", /\b(k?Sec\w+)/g)],
  ]);
}

function readAddon(file) {
  const tools = join(rust.folder, "lib/rustlib");
  const bin = readdirSync(tools, { recursive: true }).find((path) => path.endsWith("bin/llvm-nm"));
  const llvm = (tool, ...args) => output(join(tools, bin, "..", `llvm-${tool}`), [...args, file]);
  const headers = llvm("objdump", "--macho", "--private-headers");
  const arch = /^MH_MAGIC_64 +(\w+)/m.exec(headers)?.[1].toLowerCase();
  if (!arch) fail(`${file} is not a 64-bit Mach-O library.`);
  const loads = headers.matchAll(/cmd LC_LOAD_(?:WEAK_)?DYLIB\n.*\n +name (.*) \(offset/g);
  const symbols = llvm("nm", "-m", "--undefined-only").matchAll(/(weak )?external (\S+)/g);
  return {
    arch,
    oldest: /^ +minos (\S+)/m.exec(headers)?.[1],
    isSigned: headers.includes("cmd LC_CODE_SIGNATURE"),
    libraries: Array.from(loads, (match) => match[1]),
    imports: Array.from(symbols, ([, weak, name]) => ({ name, isWeak: Boolean(weak) })),
  };
}

export function checkMacosAddon(file) {
  install(references);
  const { arch, oldest, isSigned, libraries, imports } = readAddon(file);
  const known = macosLibraries(arch);
  const faults = libraries.filter((name) => !known.has(name)).map((name) => `it loads ${name}`);
  if (oldest !== OLDEST_MACOS) faults.push(`its minimum macOS is ${oldest}`);
  if (arch === "arm64" && !isSigned) faults.push("it is not signed, as arm64 code must be");
  if (imports.length === 0) faults.push("no imports could be read");

  const isNodes = (name) => /^_(napi|node_api)_/.test(name);
  const isLoaded = (name) => libraries.some((library) => known.get(library)?.has(name));
  const absent = imports.filter(({ name }) => !isNodes(name) && !isLoaded(name));
  // A weak import is null where it is absent, and its caller tests for that.
  for (const { name, isWeak } of absent) if (!isWeak) faults.push(`it imports ${name}`);
  if (faults.length > 0) {
    fail([`${basename(file)} may not load on macOS ${OLDEST_MACOS}:`, ...faults].join("\n  "));
  }
  const but = absent.map(({ name }) => `, but for the optional ${name}`).join("");
  console.error(
    `${basename(file)}: macOS ${OLDEST_MACOS} has its ${imports.length} imports${but}.`,
  );
}
