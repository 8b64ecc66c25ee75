# shellcheck shell=sh
# Runs the Podman service until stdin closes, then deletes its folder, $1. The service's command is
# the rest of "$@". This shell leads a process group, which Podman's long-lived processes leave.
folder=$1
shift
exec 3<&0
trap : TERM
{
  trap '' TERM
  read -r _ <&3
  # Repeated, since the service may not have started yet.
  for _ in 1 2 3 4 5; do
    kill -TERM 0
    sleep 1
  done
  rm -rf "$folder"
  kill -KILL 0
} &
"$@" </dev/null >/dev/null 3<&-
trap '' TERM
rm -rf "$folder"
kill -KILL 0
