import type * as Api from "../../types/sandboxes/bwrap.js";
import { binding } from "../binding.js";
import { newCall } from "../call.js";
import { unwrap } from "../outcome.js";
import { creator } from "../providers.js";

export const bwrap: typeof Api.bwrap = (options) => ({
  tag: "bind-mount",
  name: "bwrap",
  env: options?.env ?? {},
  sandboxHomedir: "/home/agent",
  ...creator(unwrap(binding.bwrap(newCall(), options))),
});
