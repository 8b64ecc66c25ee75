# shellcheck shell=sh
# Rebuilds a worktree from a bundle. A long list of shallow commits comes in a file beside it.
set -eu
workspace=$1 owns_workspace=$2 bundle=$3 format=$4 branch=$5 commit=$6 tree=$7 excludes=$8 shallow=$9
trap 'rm -f "$bundle" "$bundle.shallow"; rmdir "${bundle%/*}" 2>/dev/null || true' EXIT

mkdir -p "$workspace"
cd "$workspace"
# A custom provider may name any folder, so only a copy that this script made is replaced.
if [ "$owns_workspace" = no ] && [ ! -e .git/sandcastle-refs ]; then
  # A new volume has this one empty folder.
  rmdir lost+found 2>/dev/null || true
  for entry in * .[!.]* ..?*; do
    if [ -e "$entry" ] || [ -L "$entry" ]; then
      echo "Refusing to replace $workspace: it holds files that Sandcastle did not put there," \
        "such as $entry. Give the provider a worktreePath that is new or empty." >&2
      exit 1
    fi
  done
fi
rm -rf ./* ./.[!.]* ./..?*
mkdir -p .git/info
: >.git/sandcastle-refs
if [ "$format" = sha1 ]; then git init -q; else git init -q --object-format="$format"; fi
export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_LFS_SKIP_SMUDGE=1
git config core.autocrlf false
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
git read-tree --reset -u "$tree"
git read-tree --reset HEAD
echo "sandcastle-reply head=$(git rev-parse HEAD)"
