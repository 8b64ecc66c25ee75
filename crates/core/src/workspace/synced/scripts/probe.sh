# shellcheck shell=sh
# Tells cheaply whether anything has changed since an export. Each export has a numbered folder,
# with an index of the files that it took and a list of the refs that it saw.
exports=$PWD/.git/sandcastle-exports
export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD"
# The agent may be at work, so its locks and its hooks are left alone.
export GIT_OPTIONAL_LOCKS=0
export GIT_CONFIG_PARAMETERS="${GIT_CONFIG_PARAMETERS:+$GIT_CONFIG_PARAMETERS }'core.hooksPath=/dev/null' 'core.splitIndex=false'"

# Sets $refs to HEAD, the branches and the latest stash, on one line.
read_refs() {
  refs=$(git rev-parse --branches '--glob=refs/stas[h]' HEAD --symbolic-full-name HEAD 2>/dev/null) || true
  # shellcheck disable=SC2086 # Splitting joins the lines.
  set -- $refs
  refs=$*
}

# Whether the export $1 is gone, or git has written a ref since. This starts no process.
has_written_refs() {
  [ -e "$exports/$1/refs" ] || return 0
  for written in .git/logs/HEAD .git/refs/heads .git/refs/tags; do
    # shellcheck disable=SC3013 # Dash, BusyBox and Bash all have it.
    if [ "$written" -nt "$exports/$1/refs" ]; then return 0; fi
  done
  return 1
}

# Whether the refs differ from those of the export $1. Timestamps can be too coarse to tell.
has_moved_refs() {
  read_refs
  ! { read -r seen <"$exports/$1/refs" && [ "$refs" = "$seen" ]; } 2>/dev/null
}

# Whether the refs or the files differ from those of the export $1. Any failure counts as a change.
has_changed() (
  export GIT_INDEX_FILE="$exports/$1/index" SANDCASTLE_UNFILTERED=/dev/null
  ! {
    ! has_moved_refs "$1" &&
      git -c core.preloadIndex=false update-index --refresh &&
      untracked=$(git ls-files --others --exclude-standard --directory --no-empty-directory) &&
      [ -z "$untracked" ]
  } >/dev/null 2>&1
)
