# shellcheck shell=sh
# `note` lists the untracked files. `remove` deletes the ignored files that have appeared since.
export LC_ALL=C
list=$(git rev-parse --absolute-git-dir)/sandcastle-untracked || exit

# A name that git must quote is left out, since it could be misread as another.
untracked() { git -c core.quotePath=false ls-files --others "$@" | grep -v '^"' | sort; }

case $1 in
note) untracked >"$list" ;;
remove)
  [ -f "$list" ] || exit
  untracked --ignored --exclude-standard | comm -13 "$list" - | tr '\n' '\0' | xargs -0 rm -f --
  ;;
esac
