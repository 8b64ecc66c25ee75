# The container's first process. Everything in the pod dies with it, and it lives only for as long
# as USR1 keeps coming. It is given $lease, in seconds, and $abandoned, an exit code.
trap : USR1
trap 'exit 0' USR2
# The pod is being taken away. Ending its commands now leaves the grace period to fetch their work.
trap '[ $$ != 1 ] || kill -TERM -1' TERM
echo $$ >/dev/shm/.sandcastle-keeper || exit
command -v sleep >/dev/null || { echo 'the image has no `sleep`' && exit 1; }
while :; do
  sleep "$lease" &
  wait $! && exit "$abandoned"
  kill -KILL $!
done 2>/dev/null
