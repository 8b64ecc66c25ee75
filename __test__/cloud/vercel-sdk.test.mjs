// How each version of @vercel/sandbox is given an image or runtime. Each version is a stub, since
// version 5 needs a newer Node and has its own `fetch`, which no fake cloud can redirect.
import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { assertIncludes } from "../support/assertions.mjs";
import { PACKAGE } from "../support/package.mjs";
import { runScript } from "../support/script.mjs";
import { test } from "../support/test.mjs";

const STUB = `export class Sandbox {
  static async create({ image, runtime }) { throw new Error(JSON.stringify({ image, runtime })); }
  static async get() { throw new Error("absent"); }
}`;

/** For each of `cases`, what the SDK was given, or why it was not called. */
async function outcomes(s, version, cases) {
  const copy = join(s.root, "installed");
  cpSync(join(PACKAGE, "dist"), join(copy, "dist"), { recursive: true });
  s.write(join(copy, "package.json"), '{ "type": "module" }');
  const sdk = join(copy, "node_modules/@vercel/sandbox");
  s.write(join(sdk, "package.json"), JSON.stringify({ version, exports: "./dist/index.mjs" }));
  s.write(join(sdk, "dist/index.mjs"), STUB);
  const main = async (_, { base, cases }) => {
    const { vercel } = await import(`${base}/dist/sandboxes/vercel.js`);
    const create = (options) => vercel(options).create({ env: {} });
    return Promise.all(cases.map((options) => create(options).catch((error) => error.message)));
  };
  const { value } = await runScript(s, main, { base: pathToFileURL(copy).href, cases });
  return value.map((message) => message.replace("vercel: ", ""));
}

test("version 5 gets an image in place of a runtime, or is refused", async (s) => {
  const cases = [{}, { image: "mine:1" }, { runtime: "node24" }, { template: "node22" }];
  const [python, both, ...sent] = await outcomes(s, "5.0.0", [
    { runtime: "python3.13" },
    { image: "mine", runtime: "node24" },
    ...cases,
  ]);
  assert.deepEqual(
    sent.map((json) => JSON.parse(json)),
    [
      {},
      { image: "mine:1" },
      { image: "vercel/sandbox/node:24" },
      { image: "vercel/sandbox/node:22" },
    ],
  );
  assertIncludes(python, 'no runtime "python3.13"', "image");
  assertIncludes(both, "not both");
});

test("versions 2.3 to 3 get an image or a runtime", async (s) => {
  const sent = await outcomes(s, "2.3.0", [{ image: "mine" }, { runtime: "python3.13" }]);
  assert.deepEqual(sent, ['{"image":"mine"}', '{"runtime":"python3.13"}']);
});

test("an image is refused for an older version, which would ignore it", async (s) => {
  const [image, runtime] = await outcomes(s, "2.2.1", [{ image: "mine" }, { runtime: "node22" }]);
  assertIncludes(image, "takes no image", "npm install");
  assert.equal(runtime, '{"runtime":"node22"}');
});
