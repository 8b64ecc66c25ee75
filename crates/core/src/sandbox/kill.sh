# Ends the processes whose environment holds $1 or whose limits hold $2, with their descendants
# and sessions.
# It runs inside a container, so it needs nothing but a POSIX shell, grep and sleep.
exec 2>/dev/null
mark=$1 limit=$2
# The members' pids and sessions. Kept, since a child can lose its last tie when its parent dies.
ids=' '

add() {
  case $ids in *" $1 "*) ;; *) [ "$1" -gt 1 ] && ids="$ids$1 " && grown=1 ;; esac
}

# Sets $live, and fails if there is nobody left.
scan() {
  for file in $(grep -l -e "$mark" -e "locks  *$limit" /proc/[0-9]*/environ /proc/[0-9]*/limits); do
    file=${file%/*}
    add "${file##*/}"
  done
  grown=1
  while [ "$grown" ]; do
    grown='' live=''
    for file in /proc/[0-9]*/stat; do
      read -r stat <"$file" || continue
      pid=${stat%% *}
      # State, parent, group, session.
      set -- ${stat##*) }
      [ "$1" = Z ] && continue
      case $ids in *" $pid "* | *" $2 "* | *" $4 "*)
        live="$live $pid"
        add "$pid"
        add "$4"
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
