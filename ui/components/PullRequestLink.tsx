import type { ReactElement } from "react";

/** A forge wrote the address, so only that of a web page becomes a link. */
export function PullRequestLink({ url }: { url: string }): ReactElement | null {
  if (!/^https?:\/\//.test(url)) return null;
  return (
    <a className="link" href={url} target="_blank" rel="noreferrer">
      Pull request
    </a>
  );
}
