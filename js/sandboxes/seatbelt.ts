// The Seatbelt sandbox provider.
import type * as Api from "../../types/sandboxes/seatbelt.js";
import { providerFactory } from "../providers.js";

export const seatbelt: typeof Api.seatbelt = providerFactory("seatbelt");
