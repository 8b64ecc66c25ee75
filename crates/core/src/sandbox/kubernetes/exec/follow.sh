# Starts a job, if it is given a $program, and sends its spools from bytes $out and $err on.
# Stdin has $size bytes of input, then an empty line now and then, and at last "done".
if [ "$program" ]; then
  mkdir -p -m 700 "${job%/*}" && true >>"$job.out" && true >>"$job.err" || exit
  input=/dev/null
  if [ "$size" != 0 ]; then
    input=$job.in.$$
    head -c "$size" >"$input" && [ $(wc -c <"$input") = "$size" ] || { rm -f "$input" && exit 1; }
  fi
  # The second setsid forks. Unlike `&`, that leaves SIGINT and SIGQUIT as they were.
  : "$(export "$tree=1" SANDCASTLE_SCRIPT="$supervise"
    printf %s "$program" | setsid setsid sh -c 'eval "$SANDCASTLE_SCRIPT"' sh "$job" "$input" "$mark")"
fi

is_alive() {
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null && [ "${stat##*) Z }" = "$stat" ]
}

has_room() {
  [ ! -e "$job.full" ] || ! echo 'No space left on device' >&2
}

# Ends the spools if the supervisor can't. After its own mark, this one is never read.
check() {
  has_room || return
  is_alive "$supervisor" || printf '\036%s---' "$mark" | tee -a "$job.out" >>"$job.err"
}

has_room && read -r supervisor <"$job.pid" && check || exit 1
printf '\0' >&2
exec 3>&2 2>/dev/null
# On stdin, tail polls. By name it would use up the inotify instances that the node's pods share.
tail -s 0.02 -c "+$out" -f <"$job.out" &
first=$!
tail -s 0.02 -c "+$err" -f <"$job.err" >&3 &
second=$!
while read -r word && [ -z "$word" ] && check && is_alive "$first" && is_alive "$second"; do :; done
kill "$first" "$second"
[ "$word" != done ] || rm -f "$job.out" "$job.err" "$job".in.*
