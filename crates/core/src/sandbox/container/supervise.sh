# Stays as a command's parent, so that it can be found even if it clears its environment. It
# outlives Ctrl-C, and keeps its own remarks off stderr.
# Arguments: the tree's limit; what to say if memory ran out; the command.
trap : INT QUIT
exec 3>&2 2>/dev/null
# Shells have two flags for this limit.
ulimit -S -x "$1" || ulimit -S -w "$1"

# The kernel's count of the processes here that it killed for memory. An exit code can't tell.
count_kills() {
  for _file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [ -r "$_file" ] || continue
    while read -r _key _value; do
      [ "$_key" != oom_kill ] || _kills=$_value
    done <"$_file"
  done
}

count_kills
_before=$_kills _remark=$2
shift 2
# A shell that can't fork exits with one of these.
trap 'case $? in 2 | 254) echo "Cannot fork: the container is at its pidsLimit." >&3 ;; esac' EXIT
(exec "$@" 2>&3 3>&-)
_code=$?
trap - EXIT
[ "$_code" != 0 ] || exit 0
count_kills
[ "$_kills" = "$_before" ] || printf '\n%s\n' "$_remark" >&3
exit "$_code"
