# shellcheck shell=sh
# Runs a program on this connection's streams, and then prints an end marker with its exit code.
# Arguments: the program, as shell code; the marker; with a TTY, its rows and columns.
rm "$0"
# Only the program should get Ctrl-C, and only its stderr should be seen.
trap : INT QUIT
exec 3>&2 2>/dev/null
# The first resize message may arrive once the program is already drawing.
[ $# = 2 ] || stty rows "$3" cols "$4"
(exec 2>&3 3>&-; eval "$1")
code=$?
if [ $# = 2 ]; then
  # Mark stderr first, and wait for the client to acknowledge that by removing this file.
  true >"$0"
  printf '\036%s%03d' "$2" "$code" >&3
  while [ -e "$0" ]; do sleep 0.02; done
fi
printf '\036%s%03d' "$2" "$code"
