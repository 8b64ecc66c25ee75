// Empty, loading and error states.
import { type LucideIcon, TriangleAlert } from "lucide-react";
import type { ReactElement, ReactNode } from "react";
import { plain } from "../format";

interface EmptyProps {
  icon: LucideIcon;
  title: string;
  children?: ReactNode;
}

export function Empty({ icon: Icon, title, children }: EmptyProps): ReactElement {
  return (
    <div className="empty">
      <Icon />
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Alert({ message }: { message: string | undefined }): ReactNode {
  if (!message) return null;
  // Our messages put commands in backticks.
  const parts = plain(message).split("`");
  return (
    <div className="alert" role="alert">
      <TriangleAlert />
      <p>{parts.map((part, at) => (at % 2 ? <code key={part}>{part}</code> : part))}</p>
    </div>
  );
}

/** Stands in for data that has not come, or could not. */
export function Pending({ error }: { error: Error | null }): ReactNode {
  if (error) return <Alert message={error.message} />;
  return <div className="skeleton" role="status" aria-label="Loading" />;
}
