import type * as Api from "../../types/sandboxes/bwrap.js";
import { mounting } from "../providers.js";

export const bwrap: typeof Api.bwrap = (options) => mounting("bwrap", options);
