# shellcheck shell=sh
# Bundles all the work since the last sync. Replies with the LFS objects and what the bundle holds.
set -eu
branch=$1 base=$2 base_tree=$3 bundle=$4

export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_INDEX_FILE="$PWD/.git/sandcastle-index"
export GIT_AUTHOR_NAME=Sandcastle GIT_AUTHOR_EMAIL=sandcastle@localhost
export GIT_COMMITTER_NAME=Sandcastle GIT_COMMITTER_EMAIL=sandcastle@localhost
# A filter that can't run lists the file in this one, instead of stopping git.
export SANDCASTLE_UNFILTERED="$GIT_DIR/sandcastle-unfiltered"
commit=$(git rev-parse -q --verify HEAD || git rev-parse --verify "refs/heads/$branch")

# An index of our own leaves the agent's as it is, locked or not.
rm -f "$GIT_INDEX_FILE" "$GIT_INDEX_FILE.lock"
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
tree=$(git write-tree)
snapshot=$(git commit-tree "$tree" -p "$commit" -m 'Uncommitted work')

on_branch=no
[ "$(git symbolic-ref -q HEAD)" = "refs/heads/$branch" ] && on_branch=yes
# Stashes, detached commits that were switched away from, and branches and tags that the host lacks.
others=$({
  [ -z "$unfiltered" ] || echo "$unfiltered"
  git rev-list --walk-reflogs refs/stash -- 2>/dev/null || true
  git log --walk-reflogs --format=%gs HEAD -- 2>/dev/null |
    sed -n 's/^checkout: moving from \([0-9a-f]\{40,\}\) to .*/\1/p'
  git for-each-ref --format='%(objectname) %(refname)' refs/heads refs/tags |
    grep -vxF -f .git/sandcastle-refs | cut -d ' ' -f 1
} | sort -u | while read -r id; do
  git merge-base --is-ancestor "$id" "$commit" 2>/dev/null || git rev-parse -q --verify "$id^{commit}" || true
done)
if [ "$commit $tree $others" != "$base $base_tree " ]; then
  # A bundle takes only refs.
  for id in $snapshot $others; do git update-ref "refs/sandcastle/$id" "$id"; done
  git bundle create "$bundle" --glob='refs/sandcastle/*' "^$base" >&2
  for id in $snapshot $others; do git update-ref -d "refs/sandcastle/$id"; done
fi
for object in .git/lfs/objects/*/*/*; do
  [ ! -f "$object" ] || echo "sandcastle-reply lfs=${object##*/}"
done
reply="complete=$complete on_branch=$on_branch commit=$commit tree=$tree snapshot=$snapshot"
for id in $others; do reply="$reply other=$id"; done
echo "sandcastle-reply $reply"
