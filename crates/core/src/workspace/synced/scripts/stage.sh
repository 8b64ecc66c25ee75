# shellcheck shell=sh disable=SC2034,SC2154 # The variables are shared with export.sh.
# Stages every file in an index of the export's own, which leaves the agent's as it is, locked or
# not. Sets $complete, and $unfiltered if some files had to go on a commit of their own.
stage_files() {
  export GIT_INDEX_FILE="$folder/index"
  # A filter that can't run lists the file in this one, instead of stopping git.
  export SANDCASTLE_UNFILTERED="$folder/unfiltered"
  cp -p .git/index "$GIT_INDEX_FILE" 2>/dev/null || git read-tree "$commit"
  clear_index_flags
  # A submodule's own commits can't travel, so if it holds any work, it comes out as plain files.
  git -c core.quotePath=false ls-files --stage | grep '^160000 ' | cut -f 2- | while IFS= read -r path; do
    if [ -e "$path/.git" ]; then
      work=$(unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE && cd "$path" && git status --porcelain &&
        git rev-list -1 HEAD --not --remotes) || work=unknown
    else
      work=$(ls -A "$path" 2>/dev/null) || true
    fi
    [ -z "$work" ] || git update-index --force-remove -- "$path"
  done
  # Git skips the files of a nested repository, unless the index already has one there.
  empty=$(git hash-object -w --stdin </dev/null)
  git -c core.quotePath=false ls-files --others --exclude-standard | while IFS= read -r path; do
    case $path in */) git update-index --add --cacheinfo 100644 "$empty" "$path.sandcastle" ;; esac
  done
  complete=yes
  : >"$SANDCASTLE_UNFILTERED"
  warnings=$(LANGUAGE=en git -c core.safecrlf=false -c core.sparseCheckout=false \
    add --all --ignore-errors 2>&1) || {
    # Git dies, adding nothing, at a new folder that it can list but not enter.
    [ $? = 1 ] || git ls-files -z --modified --others --exclude-standard |
      xargs -0 -n 1 git -c core.safecrlf=false update-index --add --remove --replace -- 2>/dev/null || true
    complete=no
  }
  if [ -n "$warnings" ]; then
    printf '%s\n' "$warnings" >&2
    # Git succeeds without what is in a folder that it can't list or enter.
    if printf '%s\n' "$warnings" | grep -v '^warning: unable to access' |
      grep -q -e 'could not open directory' -e ': Permission denied$'; then complete=no; fi
  fi
  # Files that their filter could not clean go on a separate commit, whose id is the same each time.
  unfiltered=''
  if [ -s "$SANDCASTLE_UNFILTERED" ]; then
    complete=no
    unfiltered=$(GIT_AUTHOR_DATE='@0 +0000' GIT_COMMITTER_DATE='@0 +0000' \
      git commit-tree "$(git write-tree)" -p "$commit" -m 'Uncommitted work, not filtered')
    echo 'These need a git filter that does not work in the sandbox, and are on a rescue branch:' >&2
    tr '\0' '\n' <"$SANDCASTLE_UNFILTERED" | sort -u | while IFS= read -r path; do
      printf '  %s: git cat-file blob %s\n' "$path" "$(git rev-parse "$unfiltered:$path")"
    done >&2
    git --literal-pathspecs reset -q "$commit" --pathspec-file-nul \
      --pathspec-from-file="$SANDCASTLE_UNFILTERED"
  fi
}

# Unstages the uncommitted files of $tree that have over $1 bytes. Fails if there are none.
unstage_large_files() {
  git ls-tree -r -l "$tree" | while read -r _ type id size path; do
    if [ "$type" != blob ] || [ "$size" -le "$1" ]; then continue; fi
    [ "$id" = "$(git rev-parse -q --verify "$commit:$path")" ] || printf '%s\n' "$path"
  done >"$folder/large"
  [ -s "$folder/large" ] && sed 's/^/  /' "$folder/large" >&2 &&
    git --literal-pathspecs reset -q "$commit" --pathspec-from-file="$folder/large"
}
