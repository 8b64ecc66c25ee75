import type { DockerOptions, docker } from "../../index.js";

export type { LinuxCapability } from "../../index.js";
export { defaultImageName } from "./docker.js";

export interface PodmanOptions extends DockerOptions {
  /**
   * Never pulled. Its entrypoint is replaced by `sleep infinity`. Default
   * `sandcastle:<name of the repo's folder>`.
   */
  readonly imageName?: string;
  /**
   * With `"keep-id"`, the default, rootless Podman shows your files as the container user's.
   * Rootful Podman maps no ids, so there it makes your own ids the default ones. `false` does
   * neither.
   */
  readonly userns?: "keep-id" | false;
  /** Default 1000, but see `userns`. */
  readonly containerUid?: number;
  /** Default 1000, but see `userns`. */
  readonly containerGid?: number;
}

/**
 * A container with the worktree at `/home/agent/workspace`, wherever the `podman` command would
 * run it. Podman's service need not be running.
 */
export declare const podman: (options?: PodmanOptions) => ReturnType<typeof docker>;
