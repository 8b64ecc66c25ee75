# shellcheck shell=sh
# Packs and unpacks a hook's cached paths. It takes an action, the archive, and the paths.
set -eu
action=$1 archive=$2
shift 2

# A private folder is a mount point, which can only be emptied.
clear() { rm -rf "$@" 2>/dev/null || true; }

case $action in
discard) rm -f "$archive" ;;
clear) clear "$archive" "$@" ;;
unpack) clear "$@" && tar -xof "$archive" && rm "$archive" ;;
count | pack)
  for path; do
    shift
    [ -z "$(ls -A "$path" 2>/dev/null)" ] || set -- "$@" "$path"
  done
  echo "sandcastle-reply filled=$#"
  if [ "$action" = pack ] && [ $# -gt 0 ]; then
    (umask 077 && tar -cf "$archive" "$@")
    echo "sandcastle-reply size=$(($(wc -c <"$archive")))"
  fi
  ;;
esac
