// Turning what a cloud relays into a command's lines and result. `shell.ts` has the other end.
import { StringDecoder } from "node:string_decoder";
import type * as Api from "../../index.js";
import { notify } from "../methods.js";
import type { Stream } from "./machine.js";

type Sink = (text: string) => void;

/** Passes text on only up to a line's end, so that neither a mark nor base64 is cut in two. */
function wholeLines(sink: Sink): Sink {
  let pending = "";
  return (text) => {
    const end = Math.max(text.lastIndexOf("\n"), text.lastIndexOf("\r")) + 1;
    const whole = end > 0 && pending + text.slice(0, end);
    pending = whole ? text.slice(end) : pending + text;
    if (whole) sink(whole);
  };
}

/** Any other line is a complaint from outside the command, such as sudo's, and stays as it is. */
function decoded(sink: Sink): Sink {
  const decoder = new StringDecoder();
  const decode = (line: string): string =>
    /^[A-Za-z0-9+/=]*$/.test(line) ? decoder.write(Buffer.from(line, "base64")) : `${line}\n`;
  return wholeLines((text) => sink(text.split("\n").map(decode).join("")));
}

/** At most `limit` UTF-16 units, without half a character. */
function lastUnits(text: string, limit: number): string {
  if (text.length <= limit) return text;
  return text.slice(text.length - limit).replace(/^[\udc00-\udfff]/, "");
}

export class Capture {
  readonly write: Record<Stream, Sink>;
  readonly #text: Record<Stream, string> = { stdout: "", stderr: "" };
  readonly #codes: Partial<Record<Stream, number>> = {};
  readonly #onLine: Sink | undefined;
  readonly #limit: number;
  #afterCr = false;

  constructor(mark: string, onLine: Sink | undefined, tailChars: number) {
    this.#onLine = onLine;
    this.#limit = Math.floor(tailChars);
    const ending = new RegExp(`${mark}:(\\d+)\n`);
    const reader = (stream: Stream): Sink => {
      const sink = wholeLines((text) => {
        if (stream in this.#codes) return;
        const end = ending.exec(text);
        this.#take(stream, text.slice(0, end?.index));
        if (end) this.#codes[stream] = Number(end[1]);
      });
      return onLine ? sink : decoded(sink);
    };
    this.write = { stdout: reader("stdout"), stderr: reader("stderr") };
  }

  get stderr(): string {
    return this.#onLine ? lastUnits(this.#text.stderr, this.#limit) : this.#text.stderr;
  }

  /** Present once the command has ended. */
  get result(): Api.ExecResult | undefined {
    const exitCode = this.#codes.stdout;
    if (exitCode === undefined || this.#codes.stderr === undefined) return undefined;
    const stdout = this.#onLine ? this.#lastLines() : this.#text.stdout;
    return { stdout, stderr: this.stderr, exitCode };
  }

  #take(stream: Stream, text: string): void {
    if (!text) return;
    const onLine = this.#onLine;
    this.#text[stream] += onLine && stream === "stdout" ? this.#announce(text, onLine) : text;
    // Trimming late keeps the copying linear. The spare units are for the line feeds around a tail.
    const keep = this.#limit + 2;
    if (onLine && this.#text[stream].length > 2 * keep) {
      this.#text[stream] = this.#text[stream].slice(-keep);
    }
  }

  /** Returns the lines, each ended by a line feed. */
  #announce(text: string, onLine: Sink): string {
    const lines = (this.#afterCr ? text.replace(/^\n/, "") : text).split(/\r\n|\r|\n/);
    this.#afterCr = text.endsWith("\r");
    if (lines.at(-1) === "") lines.pop();
    for (const line of lines) notify(onLine, line);
    return lines.map((line) => `${line}\n`).join("");
  }

  /** The oldest lines go whole, but a last line that is too long keeps its end. */
  #lastLines(): string {
    const text = this.#text.stdout.slice(0, -1);
    if (text.length <= this.#limit) return text;
    const cut = text.indexOf("\n", text.length - this.#limit - 1);
    return cut < 0 ? lastUnits(text, this.#limit) : text.slice(cut + 1);
  }
}
