import type {
  BuiltProvider,
  IsolatedCreateOptions,
  IsolatedSandboxHandle,
  IsolatedSandboxProvider,
} from "../../index.js";

/** Amounts by resource, such as `{ cpu: "500m", memory: "2Gi" }`. */
export type Quantities = Readonly<Record<string, string | number>>;

export interface Toleration {
  readonly key?: string;
  readonly operator?: string;
  readonly value?: string;
  readonly effect?: string;
  readonly tolerationSeconds?: number;
}

export interface KubernetesOptions {
  /** An image that the cluster can pull. Its entrypoint is not run. */
  readonly imageName: string;
  /** Default: the context's, or else `default`. */
  readonly namespace?: string;
  /** Default: the kubeconfig's current context, or else the cluster that this process runs in. */
  readonly context?: string;
  /** Sent with each command, and never put in the pod's spec. */
  readonly env?: Record<string, string>;
  readonly resources?: { readonly requests?: Quantities; readonly limits?: Quantities };
  readonly nodeSelector?: Readonly<Record<string, string>>;
  readonly tolerations?: readonly Toleration[];
  /** Without one, the pod gets no service account's token. */
  readonly serviceAccountName?: string;
  readonly runtimeClassName?: string;
  readonly imagePullSecrets?: readonly (string | { readonly name: string })[];
  /**
   * Part of a Pod, merged in last. Objects merge, `null` removes, and a list's items merge by
   * `name` or else are added. The sandbox's container is named `agent`.
   */
  readonly podOverrides?: { readonly metadata?: object; readonly spec?: object };
  /**
   * Sends every branch and tag, and all their commits. By default a pod gets its own branch, the
   * target, and those that the prompt names, from 100 commits before the first two parted.
   */
  readonly fullHistory?: boolean;
  /** How long a pod may wait for quota, a node and its image. Default 600000. */
  readonly startTimeoutMs?: number;
  /** How much of a streamed command's stdout, and of its stderr, is kept. Default 65536. */
  readonly maxOutputTailChars?: number;
}

/**
 * A pod with a copy of the repository at `/home/agent/workspace`, on the cluster that `kubectl`
 * would use. Closing deletes it, and it stops by itself if this process goes silent.
 */
export declare const kubernetes: (
  options: KubernetesOptions,
) => IsolatedSandboxProvider & BuiltProvider<IsolatedCreateOptions, IsolatedSandboxHandle>;
