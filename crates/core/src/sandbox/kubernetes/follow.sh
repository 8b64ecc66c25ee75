# shellcheck shell=sh disable=SC2154 # job.rs defines the variables.
# Starts the job $job if $program is set, and streams its spool files from the byte offsets
# $stdout_from and $stderr_from. Stdin has $size bytes of input, then an empty line at each
# heartbeat, and "done" at the end.
if [ "$program" ]; then
  # shellcheck disable=SC2174 # Only the last folder is new.
  mkdir -p -m 700 "${job%/*}" && true >>"$job.out" && true >>"$job.err" || exit
  input=/dev/null
  if [ "$size" != 0 ]; then
    input=$job.in.$$
    if ! head -c "$size" >"$input" || [ "$(($(wc -c <"$input")))" != "$size" ]; then
      rm -f "$input"
      exit 1
    fi
  fi
  # The second setsid forks. Unlike `&`, that does not make the job ignore SIGINT and SIGQUIT.
  # shellcheck disable=SC2016 # The inner shell expands it.
  : "$(export "$tree_mark=1" SANDCASTLE_SCRIPT="$supervise"
    printf %s "$program" | setsid setsid sh -c 'eval "$SANDCASTLE_SCRIPT"' sh "$job" "$input" "$marker")"
fi

is_alive() {
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null && [ "${stat##*) Z }" = "$stat" ]
}

has_room() {
  [ ! -e "$job.full" ] || ! echo 'No space left on device' >&2
}

# Marks the end of the spools if the supervisor is dead. If it wrote its own marker, that one wins.
check() {
  has_room || return
  is_alive "$supervisor" || printf '\036%s---' "$marker" | tee -a "$job.out" >>"$job.err"
}

has_room && read -r supervisor <"$job.pid" && check || exit 1
# After this NUL, stderr is the job's.
printf '\0' >&2
exec 3>&2 2>/dev/null
# On stdin, tail polls. Given a name, it would use up the inotify instances that the node's pods share.
tail -s 0.02 -c "+$stdout_from" -f <"$job.out" &
stdout_tail=$!
tail -s 0.02 -c "+$stderr_from" -f <"$job.err" >&3 &
stderr_tail=$!
while read -r line && [ -z "$line" ] && check && is_alive "$stdout_tail" && is_alive "$stderr_tail"; do :; done
kill "$stdout_tail" "$stderr_tail"
[ "$line" != 'done' ] || rm -f "$job.out" "$job.err" "$job".in.*
