# shellcheck shell=sh
# Creates or moves the host's branches and tags, under their own names. Takes an id and a ref for each.
set -eu
export GIT_DIR="$PWD/.git"
while [ $# -gt 0 ]; do
  id=$1 ref=$2
  shift 2
  echo "$id $ref" >>.git/sandcastle-refs
  last=''
  case $ref in refs/heads/*)
    remote=refs/remotes/origin/${ref#refs/heads/}
    if git show-ref -q --verify "$ref"; then last=$(git rev-parse -q --verify "$remote") || last=''; fi
    git update-ref "$remote" "$id"
    ;;
  esac
  # A ref that is checked out, or that the agent has moved, stays where it is.
  [ "$(git symbolic-ref -q HEAD)" = "$ref" ] || git update-ref "$ref" "$id" "$last" 2>/dev/null || true
done
