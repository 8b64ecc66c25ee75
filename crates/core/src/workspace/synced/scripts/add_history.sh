# shellcheck shell=sh
# Imports a bundle of more history. The other arguments are shallow commits whose parents it brings.
set -eu
export GIT_DIR="$PWD/.git"
git bundle unbundle "$1"
rm "$1"
shift
if [ $# -gt 0 ] && [ -e .git/shallow ]; then
  # BSD grep can't read its patterns from `-`.
  printf '%s\n' "$@" >.git/sandcastle-deepened
  grep -vxF -f .git/sandcastle-deepened .git/shallow >.git/sandcastle-shallow || [ $? = 1 ]
  rm .git/sandcastle-deepened
  mv .git/sandcastle-shallow .git/shallow
  [ -s .git/shallow ] || rm .git/shallow
fi
