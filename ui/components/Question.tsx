import { MessageCircleQuestion, ShieldCheck } from "lucide-react";
import { type ReactElement, type SubmitEvent, useState } from "react";
import { useAction } from "../api";
import { clock, plain } from "../format";
import type { RequestSummary } from "../generated";
import { Alert } from "./Feedback";

/** A card for each open request. One that is answered stays, to say that its answer was recorded. */
export function useQuestionCards(open: RequestSummary[]): ReactElement[] {
  const [answered, setAnswered] = useState<RequestSummary[]>([]);
  const others = open.filter(({ id }) => !answered.some((it) => it.id === id));
  return [...answered, ...others]
    .sort((a, b) => a.requestedAt.localeCompare(b.requestedAt) || a.id.localeCompare(b.id))
    .map((it) => (
      <Question key={it.id} request={it} onAnswered={() => setAnswered((all) => [...all, it])} />
    ));
}

interface Props {
  request: RequestSummary;
  onAnswered(): void;
}

/** A workflow's question, or its gate, whose choices are its actions. */
function Question({ request, onAnswered }: Props): ReactElement {
  const { id, kind, key, workflow, question, choices = [], actors, requestedAt } = request;
  const answer = useAction<{ actor?: string; value: string; reason?: string }>(`questions/${id}`);
  const [actor, setActor] = useState(actors.length === 1 ? actors[0] : "");
  const [text, setText] = useState("");
  const isGate = kind !== "question";
  const takesText = !isGate && request.allowFreeText !== false;
  const send = (value: string): void =>
    answer.mutate({ actor, value, reason: isGate ? text : undefined }, { onSuccess: onAnswered });
  const submit = (event: SubmitEvent): void => {
    event.preventDefault();
    if (takesText && text.trim()) send(text);
  };
  const isDisabled = !actor || answer.isPending;

  return (
    <article>
      <div className="row">
        <span className="badge" data-tone="attention">
          {isGate ? <ShieldCheck /> : <MessageCircleQuestion />} {kind}
        </span>
        <span className="row-title">
          <strong>{plain(key)}</strong> in the workflow {plain(workflow)}
        </span>
        <span className="row-figures">
          <time dateTime={requestedAt}>{clock(requestedAt)}</time>
        </span>
      </div>
      <div className="row-body">
        <p className="question">{plain(question)}</p>
        <form className="answer" onSubmit={submit} hidden={answer.isSuccess}>
          {actors.length > 1 && (
            <select
              aria-label="Who is answering"
              value={actor}
              onChange={({ target }) => setActor(target.value)}
            >
              <option value="">Answer as…</option>
              {actors.map((name) => (
                <option key={name} value={name}>
                  {plain(name)}
                </option>
              ))}
            </select>
          )}
          {choices.map((choice, at) => (
            <button
              key={choice}
              type="button"
              className={isGate ? `button action ${at === 0 ? "primary" : ""}` : "button"}
              disabled={isDisabled}
              onClick={() => send(choice)}
            >
              {plain(choice)}
            </button>
          ))}
          {(isGate || takesText) && (
            <input
              aria-label={isGate ? "Reason" : "Your answer"}
              placeholder={isGate ? "Reason (optional)" : "Type an answer"}
              value={text}
              onChange={({ target }) => setText(target.value)}
            />
          )}
          {takesText && (
            <button type="submit" className="button primary" disabled={isDisabled || !text.trim()}>
              Answer
            </button>
          )}
        </form>
        <p className="reply" role="status">
          {answer.data}
        </p>
        <Alert message={answer.error?.message} />
      </div>
    </article>
  );
}
