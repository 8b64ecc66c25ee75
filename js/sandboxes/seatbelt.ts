// The Seatbelt sandbox provider.
import type * as Api from "../../types/sandboxes/seatbelt.js";
import { binding } from "../binding.js";
import { newCall } from "../call.js";
import { providerFactory } from "../providers.js";

export const seatbelt: typeof Api.seatbelt = providerFactory((options) =>
  binding.seatbelt(newCall(), options),
);
