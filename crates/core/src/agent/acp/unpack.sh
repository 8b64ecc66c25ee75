# shellcheck shell=sh
# Unpacks those files of a session's archive, $1, that the home folder lacks. The others may be newer,
# or be the user's own, mounted. An SQLite database and its write-ahead log go together.
cd || exit
missing=$(tar -tf "$1" | while IFS= read -r file; do
  [ -e "${file%-wal}" ] || [ -e "${file%-wal}-wal" ] || printf '%s\n' "$file"
done)
[ -z "$missing" ] || printf '%s\n' "$missing" | tar -xof "$1" -T -
