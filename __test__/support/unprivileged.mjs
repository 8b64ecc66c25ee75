// Running a script that file modes apply to. Root has to give up its right to read and delete anything.
import { needsProgram } from "./test.mjs";

const isRoot = process.getuid() === 0;

export const prefix = isRoot ? ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] : [];

export const unprivileged = { needs: isRoot ? [needsProgram("setpriv")] : [] };
