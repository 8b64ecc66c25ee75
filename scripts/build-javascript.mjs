// Builds what is the same on every platform: the facade, and the dashboard's page.
import { resolve } from "node:path";
import { runNode } from "./commands.mjs";

/** The working directory must be the checkout. */
export function buildJavaScript(dist) {
  runNode("node_modules/rolldown/bin/cli.mjs", "--config", "--dir", dist, "--logLevel", "warn");
  runNode("node_modules/vite/bin/vite.js", "build", "ui", "--outDir", resolve(dist, "ui"));
}
