# Clears the index flags that hide a file's changes from git. What a sparse checkout omits keeps its flag.
unhide() {
  git ls-files -v | sed -n 's/^[a-z] //p' | git update-index --no-assume-unchanged --stdin
  is_sparse=$(git config --bool core.sparseCheckout || true)
  git -c core.quotePath=false ls-files -v | sed -n 's/^S //p' | while IFS= read -r path; do
    if [ "$is_sparse" != true ] || [ -e "$path" ]; then printf '%s\n' "$path"; fi
  done | git update-index --no-skip-worktree --stdin
}
