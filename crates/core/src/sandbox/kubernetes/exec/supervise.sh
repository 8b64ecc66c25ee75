# Runs the program on stdin, apart from any connection, and spools its output. Each spool ends with
# a mark and the exit code. $1 is the stem of the job's files, $2 its input and $3 the mark.
unset SANDCASTLE_SCRIPT
# Whoever creates this file runs the job, so asking twice is harmless.
set -C
true 2>/dev/null >"$1.pid" || exit
echo $$ 2>/dev/null >>"$1.pid" || { true >>"$1.full" && exit 1; }
exec >/dev/null 2>&1 4<"$2"

# A full disk still takes an empty file.
spool() {
  cat >>"$1.$2"
  [ $? != 1 ] || true >>"$1.full"
}

# Through pipes, since a command that opens /dev/stdout would truncate a file.
{
  {
    (exec setsid sh 2>&5 3>&- 5>&-)
    code=$?
    printf '\036%s%03d' "$3" "$code"
    printf '\036%s%03d' "$3" "$code" >&5
  } 5>&1 >&3 | spool "$1" err
} 3>&1 | spool "$1" out
