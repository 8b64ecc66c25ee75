// Stopping and steering a live run.
import { SendHorizontal, Square } from "lucide-react";
import {
  type KeyboardEvent,
  type ReactElement,
  type SyntheticEvent,
  useRef,
  useState,
} from "react";
import { useAction } from "../api";
import { Alert } from "../components/Feedback";

export function StopButton({ id }: { id: string }): ReactElement {
  const stop = useAction<null>(`runs/${id}/stop`);
  const dialog = useRef<HTMLDialogElement>(null);
  const close = (): void => dialog.current?.close();
  return (
    <>
      <button
        type="button"
        className="button"
        disabled={stop.isSuccess}
        onClick={() => dialog.current?.showModal()}
      >
        <Square /> {stop.isSuccess ? "Stopping…" : "Stop"}
      </button>
      <dialog ref={dialog} aria-labelledby="stop-title">
        <h2 id="stop-title">Stop this run?</h2>
        <p>The agent is killed. Its branch and worktree are kept as they are.</p>
        <Alert message={stop.error?.message} />
        <div className="actions">
          <button type="button" className="button" onClick={close}>
            Cancel
          </button>
          <button
            type="button"
            className="button danger"
            onClick={() => stop.mutate(null, { onSuccess: close })}
          >
            Stop the run
          </button>
        </div>
      </dialog>
    </>
  );
}

export function SteerForm({ id, isOpen }: { id: string; isOpen: boolean }): ReactElement | null {
  const steer = useAction<{ text: string }>(`runs/${id}/steer`);
  const [text, setText] = useState("");
  const canSend = text.trim() !== "" && !steer.isPending;
  const send = (event: SyntheticEvent): void => {
    event.preventDefault();
    if (canSend) steer.mutate({ text }, { onSuccess: () => setText("") });
  };
  const sendOnEnter = (event: KeyboardEvent): void => {
    if (event.key === "Enter" && !event.shiftKey && !event.nativeEvent.isComposing) send(event);
  };
  // The run may end while the user is typing, or waiting for the reply.
  if (!isOpen && steer.isIdle && !text) return null;
  return (
    <form className="steer" onSubmit={send}>
      <div hidden={!isOpen && !text}>
        <textarea
          aria-label="Message for the agent"
          placeholder="Steer the agent"
          rows={1}
          data-main-input
          readOnly={steer.isPending}
          value={text}
          onChange={({ target }) => setText(target.value)}
          onKeyDown={sendOnEnter}
        />
        <button type="submit" className="button primary" disabled={!canSend}>
          <SendHorizontal /> {steer.isPending ? "Sending…" : "Send"}
        </button>
      </div>
      <p className="reply" role="status">
        {steer.data}
      </p>
      <Alert message={steer.error?.message} />
    </form>
  );
}
