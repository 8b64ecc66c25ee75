// A real Chromium, on the dashboard of a test's repository.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { chromium } from "playwright-core";
import { until } from "./assertions.mjs";
import { startCli } from "./cli/spawn.mjs";

const find = "command -v chromium || command -v chromium-browser || command -v google-chrome";
const executablePath =
  process.env.SANDCASTLE_TEST_BROWSER ??
  spawnSync("sh", ["-c", find], { encoding: "utf8" }).stdout?.trim();

export const needsBrowser = () => (executablePath ? undefined : "chromium is not installed");

/** It can resolve no name, so neither it nor a page reaches anything but loopback. */
export const launchBrowser = () =>
  chromium.launch({
    executablePath,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ],
  });

/** Starts `sandcastle ui`, and returns it with its address. */
export async function startDashboard(s, args = []) {
  const server = startCli(s, ["ui", ...args]);
  await until("the dashboard's address", () => server.text.stdout.includes("\n"));
  return { ...server, url: server.text.stdout.trim() };
}

/** Opens the dashboard. The test fails if the page throws, or asks anyone else for anything. */
export async function openDashboard(s, options = {}) {
  const [server, browser] = await Promise.all([startDashboard(s), launchBrowser()]);
  const [page, problems] = [await browser.newPage(options), []];
  s.defer(async () => {
    await browser.close();
    assert.deepEqual(problems, []);
  });
  page.on("pageerror", (error) => problems.push(error.message));
  page.on("request", (it) => it.url().startsWith(server.url) || problems.push(it.url()));
  await page.goto(server.url);
  return { page, server };
}
