// The Podman sandbox provider.
import type { DockerOptions, docker } from "../../index.js";

export type { LinuxCapability } from "../../index.js";
export { defaultImageName } from "./docker.js";

export interface PodmanOptions extends DockerOptions {
  /**
   * The image, which is never pulled. Its entrypoint is replaced by `sleep infinity`. Default
   * `sandcastle:<name of the repo's folder>`.
   */
  readonly imageName?: string;
  /**
   * With `"keep-id"`, rootless Podman maps you to the container's user, so your files are writable.
   * With `false` you are root inside a rootless container, so pass `containerUid: 0`. Default
   * `"keep-id"`.
   */
  readonly userns?: "keep-id" | false;
  /** The user id that commands run as. Default 1000, or yours with rootful Podman and `keep-id`. */
  readonly containerUid?: number;
  /** The group id of commands. Default 1000, or yours with rootful Podman and `keep-id`. */
  readonly containerGid?: number;
}

/**
 * A container with the worktree at `/home/agent/workspace`, wherever the `podman` command would
 * run it. Podman's service need not be running.
 */
export declare const podman: (options?: PodmanOptions) => ReturnType<typeof docker>;
