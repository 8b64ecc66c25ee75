# shellcheck shell=sh
# Kills a process tree: the processes whose environment contains the marker $1 or whose file-lock
# limit contains $2, with their descendants and sessions. Fails if any survive.
# It runs inside a sandbox, so it needs only a POSIX shell, grep and sleep.
# shellcheck disable=SC2013,SC2086 # Lists of pids and /proc paths are split on purpose.
exec 2>/dev/null
marker=$1 rlimit=$2
# The tree's pids and session ids. They accumulate, since a child is reparented when its parent dies.
ids=' '

# Some sandboxes run every command in one session, which must survive.
read -r stat </proc/$$/stat
set -- ${stat##*) }
own_session=$4

add() {
  case $ids in
    *" $1 "*) ;;
    *) [ "$1" -gt 1 ] && [ "$1" != "$own_session" ] && ids="$ids$1 " && grown=1 ;;
  esac
}

# Sets $live to the tree's pids. Fails if there are none.
scan() {
  for file in $(grep -l -e "$marker" -e "locks  *$rlimit" /proc/[0-9]*/environ /proc/[0-9]*/limits); do
    file=${file%/*}
    add "${file##*/}"
  done
  grown=1
  while [ "$grown" ]; do
    grown='' live=''
    for file in /proc/[0-9]*/stat; do
      read -r stat <"$file" || continue
      set -- ${stat##*) }
      pid=${stat%% *} state=$1 parent=$2 session=$4
      [ "$state" = Z ] && continue
      case $ids in *" $pid "* | *" $parent "* | *" $session "*)
        live="$live $pid"
        add "$pid"
        add "$session"
        ;;
      esac
    done
  done
  [ "$live" ]
}

scan || exit 0
kill -TERM $live
kill -CONT $live
for pause in 0.01 0.02 0.05 0.1 0.1 0.2 0.2 0.3 0.5 0.5; do
  scan || exit 0
  sleep $pause
done
for pause in 0.01 0.02 0.05 0.1 0.2 0.5; do
  scan || exit 0
  kill -KILL $live
  sleep $pause
done
! scan
