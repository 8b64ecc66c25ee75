# shellcheck shell=sh
# Rebuilds a worktree from a bundle. A long list of shallow commits comes in a file beside it.
set -eu
workspace=$1 host_worktree=$2 bundle=$3 format=$4 branch=$5 commit=$6 tree=$7 excludes=$8 shallow=$9
trap 'rm -f "$bundle" "$bundle.shallow"; rmdir "${bundle%/*}" 2>/dev/null || true' EXIT

mkdir -p "$workspace"
cd "$workspace"
# A custom provider that runs on the host could name a folder that holds the user's repository.
case $host_worktree/ in "$(pwd -P | sed 's,/$,,')"/*)
  if [ -e "$host_worktree/.git" ]; then
    echo "Refusing to replace $workspace: it holds your repository. Give the provider a worktreePath of its own." >&2
    exit 1
  fi
esac
rm -rf ./* ./.[!.]* ./..?*
if [ "$format" = sha1 ]; then git init -q; else git init -q --object-format="$format"; fi
export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_LFS_SKIP_SMUDGE=1
git config core.autocrlf false
mkdir -p .git/info .git/sandcastle-exports/0
printf '%s\n' "$excludes" >.git/info/exclude
if [ -e "$bundle.shallow" ]; then cat "$bundle.shallow"; else printf %s "$shallow"; fi >.git/shallow
[ -s .git/shallow ] || rm .git/shallow

git bundle unbundle "$bundle" >.git/sandcastle-refs
# The host's other branches appear as a clone would show them.
while read -r id name; do
  case $name in
    refs/heads/*) printf 'create %s %s\n' "refs/remotes/origin/${name#refs/heads/}" "$id" ;;
    refs/tags/*) printf 'create %s %s\n' "$name" "$id" ;;
  esac
done <.git/sandcastle-refs | git update-ref --stdin
git config remote.origin.url "$bundle"
git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'

git symbolic-ref HEAD "refs/heads/$branch"
git update-ref HEAD "$commit"
files=$GIT_DIR/sandcastle-exports/0/index
GIT_INDEX_FILE=$files git read-tree --reset -u "$tree"
GIT_INDEX_FILE=$files git read-tree --reset --index-output="$GIT_DIR/index" HEAD
echo "sandcastle-reply head=$(git rev-parse HEAD)"
