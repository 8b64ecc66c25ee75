# shellcheck shell=sh
# Archives the files whose path or content has a session's id.
# Arguments: the archive; the id; the folders to search, which may also end in a dash and more.
archive=$1 id=$2
shift 2
umask 077
: >"$archive" && cd || exit
files=$(for folder; do
  for found in "./$folder" "./$folder"-*; do
    [ -d "$found" ] || continue
    find -H "$found" -name node_modules -prune -o -type f -print | grep -F -e "$id"
    find -H "$found" -name node_modules -prune -o -type f -exec grep -lF -e "$id" {} +
  done
done 2>/dev/null | while IFS= read -r file; do
  # An SQLite database and its write-ahead log are only of use together.
  for part in "${file%-wal}" "${file%-wal}-wal"; do
    [ ! -f "$part" ] || printf '%s\n' "$part"
  done
done | sort -u)
[ -z "$files" ] || printf '%s\n' "$files" | tar -cf "$archive" -T -
