// Running a script so that file modes apply to it: root drops the capabilities that override them.
import { needsProgram } from "./test.mjs";

const isRoot = process.getuid?.() === 0;

export const prefix = isRoot ? ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] : [];

export const unprivileged = { needs: isRoot ? [needsProgram("setpriv")] : [] };
