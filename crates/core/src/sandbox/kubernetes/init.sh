# shellcheck shell=sh disable=SC2154 # options.rs defines the variables.
# The container's PID 1: everything in the pod dies with it. USR1 renews its lease of $lease
# seconds, and USR2 ends it. If the lease expires, it exits with the code $lease_expired.
trap : USR1
trap 'exit 0' USR2
# The pod is being deleted. Ending its commands at once leaves the grace period to fetch their work.
trap '[ $$ != 1 ] || kill -TERM -1' TERM
echo $$ >/dev/shm/.sandcastle-init || exit
command -v sleep >/dev/null || { echo "the image has no \`sleep\`" && exit 1; }
while :; do
  sleep "$lease" &
  wait $! && exit "$lease_expired"
  kill -KILL $!
done 2>/dev/null
