// The shell that runs in a cloud sandbox, around and beside the user's commands.
//
// The clouds differ in what they lose: NUL bytes, a missing last line feed, the exit code, or the
// end of a command whose background child holds its output. So a command reports its own end, by
// printing `<mark>:<exit code>` on both streams. The mark is also in its environment, which is how
// its descendants are found.

export const quote = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;

/** One command. Its files in the sandbox are `<folder>/<mark>.*`. */
export interface Job {
  folder: string;
  mark: string;
}

export const fileOf = ({ folder, mark }: Job, kind: "in" | "out" | "stop"): string =>
  `${folder}/${mark}.${kind}`;

const START = `
files=$1 cwd=$2; shift 2
[ ! -e "$files.stop" ] || exit`;

// In a session of its own, what a command leaves running outlives the cloud's process group.
const RUN = String.raw`${START}
input=/dev/null
[ "$1" = stdin ] && input=$files.in
alone=$(command -v setsid)
run() {
  (exec <"$input" && rm -f "$files.in" && cd "$cwd" && exec $alone sh -c "$2")
  code=$?
  # The empty line pushes the mark through readers that look ahead.
  printf '%s:%d\n\n' "$SANDCASTLE_COMMAND" $code
  printf '%s:%d\n\n' "$SANDCASTLE_COMMAND" $code >&2
}`;

const STREAMED = `${RUN}
run "$@"`;

// What follows the mark is drained, so that a background child is not ended by SIGPIPE.
const ENCODED = `${RUN}
encode() {
  {
    LC_ALL=C sed "/$SANDCASTLE_COMMAND:[0-9]/q"
    exec 4<&0
    $alone cat <&4 >/dev/null 2>&1 3>&- &
  } | base64
}
{ run "$@" 2>&1 >&3 3>&- | encode >&2; } 3>&1 | encode`;

// The trap keeps this shell alive through a Ctrl-C that the program survives.
const ON_TERMINAL = `${START}
trap : INT QUIT
(cd "$cwd" && exec "$@")
echo $? >"$files.out"`;

function marked(job: Job, script: string, ...args: string[]): string[] {
  const files = `${job.folder}/${job.mark}`;
  return ["env", `SANDCASTLE_COMMAND=${job.mark}`, "sh", "-c", script, "sh", files, ...args];
}

/** Output that is not streamed arrives as base64, since it must be exact. */
export function commandArgv(
  job: Job,
  command: string,
  { cwd, hasStdin, isStreamed }: { cwd: string; hasStdin: boolean; isStreamed: boolean },
): string[] {
  return marked(job, isStreamed ? STREAMED : ENCODED, cwd, hasStdin ? "stdin" : "none", command);
}

/** Leaves the exit code in the job's `out` file. */
export const terminalArgv = (job: Job, args: string[], cwd: string): string[] =>
  marked(job, ON_TERMINAL, cwd, ...args);

/**
 * Ends the marked processes, their descendants, and the sessions that any of those lead.
 * The `stop` file comes first, for a command that the cloud has yet to start.
 */
export const killCommand = (job: Job): string => `
exec 2>/dev/null
touch ${quote(fileOf(job, "stop"))}
rm -f ${quote(fileOf(job, "in"))}
known=' '
scan() {
  for file in $(grep -l ${job.mark} /proc/[0-9]*/environ); do
    file=\${file%/*}
    known="$known\${file##*/} "
  done
  before=
  until [ "$before" = "$known" ]; do
    before=$known live=
    for file in /proc/[0-9]*/stat; do
      read -r stat <"$file" || continue
      # Pid, state, parent, group, session.
      set -- \${stat%% *} \${stat##*) }
      [ "$2" = Z ] && continue
      case $known in
        *" $1 "*) live="$live $1" ;;
        *" $3 "* | *" $5 "*) known="$known$1 " ;;
      esac
    done
  done
  [ "$live" ]
}
scan && kill -TERM $live
for pause in 0.02 0.1 0.3 0.6; do scan || exit 0; sleep $pause; done
for pause in 0.02 0.1 0.3 0.6; do scan || exit 0; kill -KILL $live; sleep $pause; done`;
