// Requests to crates/cli/src/dashboard/api.rs.
import { type UseMutationResult, useMutation, useQueryClient } from "@tanstack/react-query";

/** How often a page asks what has changed, while its tab is visible. */
export const POLL_MS = 1000;

const UNREACHABLE = "The dashboard's server does not answer. Start `sandcastle ui` again.";

async function request<T>(path: string, init?: RequestInit): Promise<T> {
  const response = await fetch(`api/${path}`, init).catch(() => {
    throw new Error(UNREACHABLE);
  });
  const text = await response.text();
  if (!response.ok) throw new Error(text || response.statusText);
  // The generated types have optional members, where JSON has null.
  return JSON.parse(text, (_, value) => value ?? undefined);
}

export function get<T>(
  path: string,
  query: Record<string, string | number | undefined> = {},
): Promise<T> {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  return request(`${path}?${new URLSearchParams(given.map(([key, value]) => [key, `${value}`]))}`);
}

/** An action, whose reply is a sentence for the user. */
export function useAction<Body>(path: string): UseMutationResult<string, Error, Body> {
  const client = useQueryClient();
  const headers = { "content-type": "application/json" };
  return useMutation({
    mutationFn: (body: Body) =>
      request<string>(path, { method: "POST", headers, body: JSON.stringify(body) }),
    onSettled: () => void client.invalidateQueries({ queryKey: ["live"] }),
  });
}
