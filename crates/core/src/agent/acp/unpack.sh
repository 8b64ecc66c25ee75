# shellcheck shell=sh
# Unpacks a session's archive, $1, unless the home folder has any of its files. Those may be newer, or
# be the user's own, mounted.
cd || exit
present=$(tar -tf "$1" | while IFS= read -r file; do [ ! -e "$file" ] || echo yes; done)
[ -n "$present" ] || tar -xof "$1"
