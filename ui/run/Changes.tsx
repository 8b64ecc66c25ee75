// A run's commits. Each list of files, and each diff, is fetched when it is opened.
import { useQuery } from "@tanstack/react-query";
import { GitCommitHorizontal } from "lucide-react";
import { type ReactElement, type ReactNode, useState } from "react";
import { get } from "../api";
import { Empty, Pending } from "../components/Feedback";
import { marked, plain, plural } from "../format";
import type { FileChange, RunDetail } from "../generated";
import { parseDiff } from "./diff";

/** How much is open, or listed, before the user asks for more. */
const OPEN_COMMITS = 3;
const OPEN_FILES = 8;
const OPEN_LINES = 500;
const LISTED_FILES = 200;

export function Changes({ run }: { run: RunDetail }): ReactElement {
  const gone = run.commits.length - run.commitDetails.length;
  if (run.commits.length === 0) return <Empty icon={GitCommitHorizontal} title="No commits" />;
  return (
    <div className="blocks">
      {gone > 0 && <p>The repository no longer has {plural(gone, "commit")} of this run.</p>}
      {run.commitDetails.map(({ sha, subject }, at) => {
        const summary = (
          <>
            <strong>{plain(subject)}</strong> <code className="sha">{sha.slice(0, 8)}</code>
          </>
        );
        return (
          <Disclosure key={sha} className="commit" summary={summary} startsOpen={at < OPEN_COMMITS}>
            <Files sha={sha} />
          </Disclosure>
        );
      })}
    </div>
  );
}

interface DisclosureProps {
  className: string;
  summary: ReactNode;
  startsOpen: boolean;
  children: ReactNode;
}

function Disclosure({ className, summary, startsOpen, children }: DisclosureProps): ReactElement {
  const [isOpen, setOpen] = useState(startsOpen);
  return (
    <details
      className={className}
      open={isOpen}
      onToggle={({ currentTarget }) => setOpen(currentTarget.open)}
    >
      <summary>{summary}</summary>
      {isOpen && children}
    </details>
  );
}

function Files({ sha }: { sha: string }): ReactElement {
  const [limit, setLimit] = useState(LISTED_FILES);
  const { data: files, error } = useQuery({
    queryKey: ["files", sha],
    queryFn: () => get<FileChange[]>(`commits/${sha}`),
    staleTime: Infinity,
  });
  if (!files) return <Pending error={error} />;
  return (
    <>
      {files.length === 0 && <p>It changes no file.</p>}
      {files.slice(0, limit).map((file, at) => {
        const { path, oldPath, added, deleted = 0 } = file;
        const summary = (
          <>
            <code>{marked(oldPath ? `${oldPath} → ${path}` : path)}</code>
            {added !== undefined && (
              <span className="stat">
                <ins>+{added}</ins> <del>−{deleted}</del>
              </span>
            )}
          </>
        );
        const startsOpen = at < OPEN_FILES && (added ?? 0) + deleted <= OPEN_LINES;
        return (
          <Disclosure key={path} className="block" summary={summary} startsOpen={startsOpen}>
            {added === undefined ? (
              <pre>Binary, or larger than 1 MiB.</pre>
            ) : (
              <Diff sha={sha} file={file} />
            )}
          </Disclosure>
        );
      })}
      {files.length > limit && (
        <button type="button" className="button more" onClick={() => setLimit(limit * 2)}>
          Show more files ({files.length - limit} not shown)
        </button>
      )}
    </>
  );
}

function Diff({ sha, file: { path, oldPath } }: { sha: string; file: FileChange }): ReactElement {
  const { data: lines, error } = useQuery({
    queryKey: ["diff", sha, path],
    queryFn: () => get<string>(`commits/${sha}/diff`, { path, oldPath }).then(parseDiff),
    staleTime: Infinity,
  });
  if (!lines) return <Pending error={error} />;
  if (lines.length === 0) return <pre>No line has changed.</pre>;
  return (
    <table className="diff">
      <tbody>
        {lines.map(({ key, kind, before, after, text }) => (
          <tr key={key} className={kind}>
            <td>{before}</td>
            <td>{after}</td>
            <td>{marked(text)}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
