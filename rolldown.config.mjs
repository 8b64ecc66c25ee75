// Bundles the facade. Node takes about 0.5 ms to load each module, so the shared ones become one.
import { readFileSync } from "node:fs";

const { exports } = JSON.parse(readFileSync("package.json", "utf8"));
const exported = Object.values(exports).flatMap(
  (entry) => entry.default?.match(/^\.\/dist\/(.*)\.js$/)[1] ?? [],
);
const entries = [...exported, "main", "sweeper", "binding"];

export default {
  input: Object.fromEntries(entries.map((name) => [name, `js/${name}.ts`])),
  platform: "node",
  external: [/^@/],
  output: {
    chunkFileNames: "[name].js",
    minifyInternalExports: false,
    codeSplitting: {
      groups: [{ name: "core", test: /[\\/]js[\\/](?!(main|cli|sweeper|backlog)\.ts)[\w-]+\.ts$/ }],
    },
  },
};
