# shellcheck shell=sh
# `before` and `after` a check, it finds the ignored files that the check added, which `remove` deletes.
# The other arguments are pathspecs.
set -eu
export LC_ALL=C
git_dir=$(git rev-parse --absolute-git-dir)
earlier=$git_dir/sandcastle-untracked added=$git_dir/sandcastle-added
action=$1
shift

# An installer trusts its own record of node_modules, so half an undo would leave it broken for good.
untracked() { git -c core.quotePath=false ls-files --others "$@" ':(exclude,glob)**/node_modules/**'; }

case $action in
before)
  untracked -- "$@" >"$earlier"
  # TypeScript trusts its record too, and would not write a deleted output again. So that goes as well.
  sed '/\.tsbuildinfo$/d' "$earlier" | sort -o "$earlier"
  ;;
after)
  # A name that git must quote is left out, since it could be misread as another.
  untracked --ignored --exclude-standard -- "$@" | grep -v '^"' | sort | comm -13 "$earlier" - >"$added"
  ;;
remove) tr '\n' '\0' <"$added" | xargs -0 rm -f -- ;;
esac
