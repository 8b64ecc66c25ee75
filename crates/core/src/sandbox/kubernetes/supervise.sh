# shellcheck shell=sh
# Runs the program on stdin, detached from any connection, and spools its output to files. Each
# ends with the marker $3 and the exit code. $1 is the stem of the job's files, and $2 its input.
unset SANDCASTLE_SCRIPT
# Only the shell that creates the pid file runs the job, so starting it twice is harmless.
set -C
true 2>/dev/null >"$1.pid" || exit
echo $$ 2>/dev/null >>"$1.pid" || { true >>"$1.full" && exit 1; }
exec >/dev/null 2>&1 4<"$2"

# Reports a full disk with an empty file, which can still be created there.
spool() {
  cat >>"$1.$2"
  [ $? != 1 ] || true >>"$1.full"
}

# Output goes through pipes, since a command that opens /dev/stdout would truncate a file.
{
  {
    (exec setsid sh 2>&5 3>&- 5>&-)
    code=$?
    printf '\036%s%03d' "$3" "$code"
    printf '\036%s%03d' "$3" "$code" >&5
  } 5>&1 >&3 | spool "$1" err
} 3>&1 | spool "$1" out
