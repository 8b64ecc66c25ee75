# shellcheck shell=sh
# Applies the host's changes to private git folders, and replies with the index of each that took
# them. For each, it takes the git folder, the checkout, and the ref for HEAD to name or ''. The rest
# is in the git folder.
run() { git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.filesRefLockTimeout=2000 "$@"; }

apply() {
  export GIT_DIR="$1" GIT_WORK_TREE="$2"
  input=$1/sandcastle-update
  cd "$2" || return
  # The index goes first. In between, the agent's next commit would otherwise undo the user's.
  [ ! -s "$input/index" ] || run update-index --index-info <"$input/index" || return
  [ ! -s "$input/skipped" ] || run update-index --skip-worktree --stdin <"$input/skipped" || return
  for file in "$input/detach" "$input/deletions" "$input/updates"; do
    [ ! -s "$file" ] || run update-ref --no-deref -m 'reset: on the host' --stdin <"$file" || return
  done
  [ -z "$3" ] || run symbolic-ref -m 'reset: on the host' HEAD "$3" || return
  [ ! -s "$input/index" ] || run update-index -q --unmerged --ignore-submodules --refresh || true
}

index=0
while [ $# -gt 0 ]; do
  if apply "$1" "$2" "$3"; then echo "sandcastle-reply applied=$index"; fi
  index=$((index + 1))
  shift 3
done
