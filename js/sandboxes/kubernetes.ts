// The Kubernetes sandbox provider.
import type * as Api from "../../types/sandboxes/kubernetes.js";
import { providerFactory } from "../providers.js";

export const kubernetes: typeof Api.kubernetes = providerFactory("kubernetes");
