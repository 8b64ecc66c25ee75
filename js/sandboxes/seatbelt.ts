import type * as Api from "../../types/sandboxes/seatbelt.js";
import { binding } from "../binding.js";
import { newCall } from "../call.js";
import { unwrap } from "../outcome.js";
import { creator } from "../providers.js";

export const seatbelt: typeof Api.seatbelt = (options) => ({
  tag: "bind-mount",
  name: "seatbelt",
  env: options?.env ?? {},
  sandboxHomedir: "/home/agent",
  ...creator(unwrap(binding.seatbelt(newCall(), options))),
});
