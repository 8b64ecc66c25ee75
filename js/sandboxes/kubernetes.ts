// The Kubernetes sandbox provider.
import type * as Api from "../../types/sandboxes/kubernetes.js";
import { binding } from "../binding.js";
import { providerFactory } from "../providers.js";

export const kubernetes: typeof Api.kubernetes = providerFactory(binding.kubernetes);
