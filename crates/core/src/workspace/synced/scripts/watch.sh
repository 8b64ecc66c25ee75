# shellcheck shell=sh
# Waits up to $2 seconds for a change since the export $1. It looks for a commit each second, and
# probes the files after $3 seconds and then every $4. Each probe prints its CPU time.
since=$1 seconds=$2 due=$3 interval=$4
second=0 changed=yes
until has_written_refs "$since"; do
  if [ $second -ge "$due" ]; then
    due=$((second + interval))
    if (has_changed "$since"; code=$?; times; exit $code); then break; fi
  fi
  if [ $second -ge "$seconds" ]; then
    has_moved_refs "$since" || changed=no
    break
  fi
  # A provider that kills only the shell would otherwise wait for these streams to close.
  sleep 1 >/dev/null 2>&1 || exit
  second=$((second + 1))
done
echo "sandcastle-reply changed=$changed"
