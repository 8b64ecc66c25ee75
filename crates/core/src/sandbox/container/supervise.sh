# shellcheck shell=sh
# Runs a command and stays as its parent, so that it can be found even if it clears its environment.
# Arguments: the process tree's rlimit; the out-of-memory message; the command.
# Only the command should get Ctrl-C, and only its stderr should be seen.
trap : INT QUIT
exec 3>&2 2>/dev/null
# shellcheck disable=SC3045 # Shells differ in their flag for the limit on file locks.
ulimit -S -x "$1" || ulimit -S -w "$1"

# Sets $_kills to the container's count of out-of-memory kills, which an exit code does not reveal.
count_kills() {
  for _file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [ -r "$_file" ] || continue
    while read -r _key _value; do
      [ "$_key" != oom_kill ] || _kills=$_value
    done <"$_file"
  done
}

count_kills
_before=$_kills _oom_message=$2
shift 2
# A shell that can't fork exits with one of these.
trap 'case $? in 2 | 254) echo "Cannot fork: the container is at its pidsLimit." >&3 ;; esac' EXIT
(exec "$@" 2>&3 3>&-)
_code=$?
trap - EXIT
[ "$_code" != 0 ] || exit 0
count_kills
[ "$_kills" = "$_before" ] || printf '\n%s\n' "$_oom_message" >&3
exit "$_code"
