import type * as Api from "../../types/sandboxes/kubernetes.js";
import { binding } from "../binding.js";
import { unwrap } from "../outcome.js";
import { creator } from "../providers.js";

export const kubernetes: typeof Api.kubernetes = (options) => ({
  tag: "isolated",
  name: "kubernetes",
  env: options?.env ?? {},
  ...creator(unwrap(binding.kubernetes(options)), "isolated"),
});
