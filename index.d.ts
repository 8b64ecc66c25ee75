// The public API. Code that type-checks against the published 0.13.0 must type-check here, so:
// - a member that 0.13.0 lacks is optional, since users implement these interfaces;
// - a wider shape goes in an `*Input` type, and the interface that users read keeps its own;
// - the last overload takes that interface, since `Parameters<>` and mocks see only the last;
// - overloaded methods all declare the same type parameters, or a mock's arguments get no types.

export * from "./types/core/agents.js";
export * from "./types/core/errors.js";
export type { Forge, PullRequestLink, PullRequestOptions } from "./types/core/forge.js";
export * from "./types/core/handles.js";
export * from "./types/core/options.js";
export * from "./types/core/output.js";
export * from "./types/core/run.js";
export * from "./types/core/sandboxes.js";
