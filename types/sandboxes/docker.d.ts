// The Docker sandbox provider.
export { type DockerOptions, docker, type LinuxCapability } from "../../index.js";

/** The image that `docker()` uses when given none: `sandcastle:<name of the repo's folder>`. */
export declare const defaultImageName: (repoDir: string) => string;
