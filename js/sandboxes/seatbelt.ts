import type * as Api from "../../types/sandboxes/seatbelt.js";
import { mounting } from "../providers.js";

export const seatbelt: typeof Api.seatbelt = (options) => mounting("seatbelt", options);
