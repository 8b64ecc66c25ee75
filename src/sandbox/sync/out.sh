# Bundles all that is new since a commit, and prints what the bundle holds.
set -eu
branch=$1 base=$2 base_files=$3 bundle=$4

export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_INDEX_FILE="$PWD/.git/sandcastle-index"
export GIT_AUTHOR_NAME=Sandcastle GIT_AUTHOR_EMAIL=sandcastle@localhost
export GIT_COMMITTER_NAME=Sandcastle GIT_COMMITTER_EMAIL=sandcastle@localhost
commit=$(git rev-parse --verify 'HEAD^{commit}')

# An index of our own leaves the agent's as it is, locked or not.
rm -f "$GIT_INDEX_FILE" "$GIT_INDEX_FILE.lock"
cp -p .git/index "$GIT_INDEX_FILE" 2>/dev/null || git read-tree HEAD
# Git skips the files of a nested repository, unless the index already has one there.
empty=$(git hash-object -w --stdin </dev/null)
git -c core.quotePath=false ls-files --others --exclude-standard | while IFS= read -r path; do
  case $path in */) git update-index --add --cacheinfo 100644 "$empty" "$path.sandcastle" ;; esac
done
is_whole=yes
git -c core.safecrlf=false add --all --ignore-errors >&2 || is_whole=no
files=$(git write-tree)
snapshot=$(git commit-tree "$files" -p "$commit" -m 'Uncommitted work')

is_on_branch=no
[ "$(git symbolic-ref -q HEAD)" = "refs/heads/$branch" ] && is_on_branch=yes
strays=$(git for-each-ref --format='%(objectname)' --no-merged HEAD refs/heads refs/stash)
if [ "$commit $files $strays" != "$base $base_files " ]; then
  git update-ref refs/sandcastle/snapshot "$snapshot"
  git bundle create "$bundle" refs/sandcastle/snapshot --branches --glob='refs/stas[h]' "^$base" >&2
  git update-ref -d refs/sandcastle/snapshot
fi
echo "$is_whole" "$is_on_branch" "$commit" "$files" "$snapshot" $strays
