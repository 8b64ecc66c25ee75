// The command's first import: if the addon can't load, prints the reason without a stack trace.
import { AddonError, loadAddon } from "./addon.js";
import { warn } from "./shutdown.js";

try {
  loadAddon();
} catch (error) {
  if (!(error instanceof AddonError)) throw error;
  warn(error.message);
  process.exit(1);
}
