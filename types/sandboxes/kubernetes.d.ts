// The Kubernetes sandbox provider.
import type { createIsolatedSandboxProvider, SandboxOptions, WithServices } from "../../index.js";

/** Amounts by resource, such as `{ cpu: "500m", memory: "2Gi" }`. */
export type Quantities = Readonly<Record<string, string | number>>;

/** A toleration, as in a Pod's spec. */
export interface Toleration {
  readonly key?: string;
  readonly operator?: string;
  readonly value?: string;
  readonly effect?: string;
  readonly tolerationSeconds?: number;
}

export interface KubernetesOptions extends SandboxOptions, WithServices {
  /** An image that the cluster can pull. Its entrypoint is not run. */
  readonly imageName: string;
  /** The pods' namespace. Default: the context's, or else `default`. */
  readonly namespace?: string;
  /** The kubeconfig context. Default: the current one, or else the cluster this process runs in. */
  readonly context?: string;
  /** Environment variables for every command. They are sent on stdin, never in the pod's spec. */
  readonly env?: Record<string, string>;
  /** The container's resource requests and limits. Default: none. */
  readonly resources?: { readonly requests?: Quantities; readonly limits?: Quantities };
  /** Labels that the pod's node must have. */
  readonly nodeSelector?: Readonly<Record<string, string>>;
  /** Taints that the pod tolerates. */
  readonly tolerations?: readonly Toleration[];
  /** The pod's service account. Default: none, and the pod gets no token. */
  readonly serviceAccountName?: string;
  /** The pod's runtime class, such as gVisor's. Default: the cluster's. */
  readonly runtimeClassName?: string;
  /** The Secrets with which to pull the image. */
  readonly imagePullSecrets?: readonly (string | { readonly name: string })[];
  /**
   * Part of a Pod, merged in last. Objects merge, `null` removes a field, and a list's items merge
   * by `name` or else are added. The sandbox's container is named `agent`. An unknown field is
   * refused, as is a change to the pod's name, restart policy or command.
   */
  readonly podOverrides?: { readonly metadata?: object; readonly spec?: object };
  /**
   * Sends every branch and tag, with all their commits. Default false: a pod gets its own branch,
   * the target branch and any that the prompt names, from 100 commits before the merge base.
   */
  readonly fullHistory?: boolean;
  /** How long a pod may wait for quota, a node and its image. Default 600000. */
  readonly startTimeoutMs?: number;
}

/**
 * A pod with a copy of the repository at `/home/agent/workspace`, on the cluster that `kubectl`
 * would use. Closing the sandbox deletes the pod, which also stops by itself if this process dies.
 */
export declare const kubernetes: (
  options: KubernetesOptions,
) => ReturnType<typeof createIsolatedSandboxProvider>;
