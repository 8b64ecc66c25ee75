import { Check, ListChecks, X } from "lucide-react";
import type { ReactElement } from "react";
import { Empty } from "../components/Feedback";
import { clock, plain } from "../format";
import type { CheckResult } from "../generated";

export function Checks({ checks }: { checks: CheckResult[] }): ReactElement {
  if (checks.length === 0) {
    return (
      <Empty icon={ListChecks} title="No check has run">
        With the <code>verify</code> option, work lands only if your tests pass on it.
      </Empty>
    );
  }
  return (
    <div className="blocks">
      {checks.toReversed().map(({ command, passed, output, time }, at) => (
        <details key={time} className="block" open={at === 0}>
          <summary>
            <span className="badge" data-tone={passed ? "landed" : "failed"}>
              {passed ? <Check /> : <X />} {passed ? "passed" : "failed"}
            </span>
            <code>{plain(command)}</code>
            <time dateTime={time}>{clock(time)}</time>
          </summary>
          <pre>{plain(output) || "It printed nothing."}</pre>
        </details>
      ))}
    </div>
  );
}
