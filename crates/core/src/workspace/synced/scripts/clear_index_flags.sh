# shellcheck shell=sh
# Clears the index flags and settings that hide a file's changes from git.
# A file that a sparse checkout omits keeps its flag.
clear_index_flags() {
  if [ "$(git config --bool core.fileMode)" = false ]; then
    # The setting stands only if the file system really has no executable bit.
    probe=.git/sandcastle-mode-$$
    if : >$probe && chmod +x $probe && [ -x $probe ] && chmod a-x $probe && [ ! -x $probe ]; then
      export GIT_CONFIG_PARAMETERS="${GIT_CONFIG_PARAMETERS:+$GIT_CONFIG_PARAMETERS }'core.fileMode=true'"
    fi
    rm -f $probe
  fi
  git ls-files -v | sed -n 's/^[a-z] //p' | git update-index --no-assume-unchanged --stdin
  is_sparse=$(git config --bool core.sparseCheckout || true)
  git -c core.quotePath=false ls-files -v | sed -n 's/^S //p' | while IFS= read -r path; do
    if [ "$is_sparse" != true ] || [ -e "$path" ]; then printf '%s\n' "$path"; fi
  done | git update-index --no-skip-worktree --stdin
}
