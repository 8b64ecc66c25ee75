// The Bubblewrap sandbox provider.
import type * as Api from "../../types/sandboxes/bwrap.js";
import { providerFactory } from "../providers.js";

export const bwrap: typeof Api.bwrap = providerFactory("bwrap");
