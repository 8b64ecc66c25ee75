// For the command, which imports this first: with no addon, it says why and shows no stack.
import { AddonError, loadAddon } from "./addon.js";
import { warn } from "./shutdown.js";

try {
  loadAddon();
} catch (error) {
  if (!(error instanceof AddonError)) throw error;
  warn(error.message);
  process.exit(1);
}
