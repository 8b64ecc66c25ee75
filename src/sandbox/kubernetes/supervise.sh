# Runs the program on stdin, apart from any connection, and spools its output. Each spool ends with
# a mark and the exit code. $1 is the stem of the job's files, $2 its input and $3 the mark.
unset SANDCASTLE_SCRIPT
# Whoever creates this file runs the job, so asking twice is harmless.
set -C
echo $$ 2>/dev/null >"$1.pid" || exit
exec >/dev/null 2>&1 4<"$2"
# Through pipes, since a command that opens /dev/stdout would truncate a file.
{
  {
    (exec setsid sh 2>&5 3>&- 5>&-)
    code=$?
    printf '\036%s%03d' "$3" "$code"
    printf '\036%s%03d' "$3" "$code" >&5
  } 5>&1 >&3 | cat >>"$1.err"
} 3>&1 | cat >>"$1.out"
