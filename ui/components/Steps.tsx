import { Check, Copy } from "lucide-react";
import { type ReactElement, useState } from "react";
import { marked } from "../format";
import type { Step } from "../generated";

/** The commands that the user could run next. The dashboard itself shows why a run failed. */
export function Steps({ steps }: { steps: Step[] }): ReactElement {
  const shown = steps.filter(({ label }) => label !== "See why");
  return (
    <dl className="steps">
      {shown.map(({ label, command }) => (
        <Command key={label} label={label} command={marked(command)} />
      ))}
    </dl>
  );
}

function Command({ label, command }: Step): ReactElement {
  const [isCopied, setCopied] = useState(false);
  const copy = (): Promise<void> =>
    navigator.clipboard.writeText(command).then(() => setCopied(true));
  return (
    <div>
      <dt>{label}</dt>
      <dd>
        <code>{command}</code>
        <button
          type="button"
          className="icon-button"
          aria-label={isCopied ? "Copied" : `Copy the command: ${label}`}
          onClick={copy}
          onBlur={() => setCopied(false)}
        >
          {isCopied ? <Check /> : <Copy />}
        </button>
      </dd>
    </div>
  );
}
