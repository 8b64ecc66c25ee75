# shellcheck shell=sh
# Runs a command inside a native sandbox, and stays as its parent.
# Arguments: the folder; the command; code that exports its variables; bwrap or seatbelt; terminal
# or pipes.
cd "$1" || exit 1
unset OLDPWD
mechanism=$4 stopping=''
if [ "$5" = terminal ]; then
  # Only the command should get Ctrl-C. Opening the terminal makes it the controlling one.
  trap : INT QUIT
  [ "$mechanism" != bwrap ] || : </dev/console
fi
trap 'stopping=1' TERM
# This shell's stderr is discarded, or it would add "Killed" to the command's.
exec 3>&2 2>/dev/null
(exec 2>&3 3>&-; eval "$3"; exec /bin/sh -c "$2" sh)
code=$?
if [ "$mechanism" = bwrap ]; then
  # Exiting kills the whole PID namespace, so after SIGTERM wait for the rest of it, which is -1.
  while [ "$stopping" ] && kill -0 -1; do sleep 0.02 || break; done
else
  trap '' TERM
  kill -TERM 0
fi
exit "$code"
