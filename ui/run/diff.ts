export interface DiffLine {
  key: number;
  kind: "hunk" | "added" | "deleted" | "context";
  /** Its number in the old file, and in the new. */
  before?: number;
  after?: number;
  /** With its `+`, `-` or space. */
  text: string;
}

/** The hunks of a unified diff, without the headers between them. */
export function parseDiff(diff: string): DiffLine[] {
  const lines: DiffLine[] = [];
  let [before, after, isInHunk] = [0, 0, false];
  for (const [key, text] of diff.split("\n").entries()) {
    const hunk = text.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    isInHunk = hunk !== null || (isInHunk && !text.startsWith("diff "));
    if (!isInHunk) continue;
    if (hunk || text[0] === "\\") lines.push({ key, kind: "hunk", text });
    else if (text[0] === "+") lines.push({ key, kind: "added", after: after++, text });
    else if (text[0] === "-") lines.push({ key, kind: "deleted", before: before++, text });
    else if (text[0] === " ")
      lines.push({ key, kind: "context", before: before++, after: after++, text });
  }
  return lines;
}
