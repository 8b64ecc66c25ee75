# shellcheck shell=sh
# `note` lists the untracked files. `remove` deletes the ignored files that have appeared since. The
# other arguments are pathspecs.
set -eu
export LC_ALL=C
list=$(git rev-parse --absolute-git-dir)/sandcastle-untracked
action=$1
shift

untracked() { git -c core.quotePath=false ls-files --others "$@"; }

case $action in
note) untracked -- "$@" >"$list" && sort -o "$list" "$list" ;;
remove)
  # A name that git must quote is left out, since it could be misread as another.
  untracked --ignored --exclude-standard -- "$@" | grep -v '^"' | sort | comm -13 "$list" - |
    tr '\n' '\0' | xargs -0 rm -f --
  ;;
esac
