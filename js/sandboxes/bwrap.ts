// The Bubblewrap sandbox provider.
import type * as Api from "../../types/sandboxes/bwrap.js";
import { binding } from "../binding.js";
import { newCall } from "../call.js";
import { providerFactory } from "../providers.js";

export const bwrap: typeof Api.bwrap = providerFactory((options) =>
  binding.bwrap(newCall(), options),
);
