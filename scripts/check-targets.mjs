// Runs clippy for the named platforms. By default, for all but this one, which `npm run lint` checks.

import { output } from "./commands.mjs";
import { check } from "./cross/cargo.mjs";
import { findTarget, TARGETS } from "./cross/targets.mjs";

const named = process.argv.slice(2).map(findTarget);
const own = output("rustc", ["--print", "host-tuple"]).trim();
check(named.length > 0 ? named : TARGETS.filter(({ triple }) => triple !== own));
