// The public types, against the uses and misuses in types/.
import { join } from "node:path";
import { test } from "node:test";
import { assertTypeChecks, PACKAGE } from "../support/package.mjs";

test("the types accept valid uses and refuse misuses", () => {
  assertTypeChecks(join(PACKAGE, "__test__/package/types"));
});
