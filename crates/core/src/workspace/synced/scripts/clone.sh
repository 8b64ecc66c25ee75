# Rebuilds a worktree from a bundle. A long shallow boundary is in a file beside it.
set -eu
workspace=$1 bundle=$2 format=$3 branch=$4 commit=$5 files=$6 excludes=$7 shallow=$8

mkdir -p "$workspace"
cd "$workspace"
rm -rf ./* ./.[!.]* ./..?*
if [ "$format" = sha1 ]; then git init -q; else git init -q --object-format="$format"; fi
export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_LFS_SKIP_SMUDGE=1
git config core.autocrlf false
mkdir -p .git/info
printf '%s\n' "$excludes" >.git/info/exclude
if [ -e "$bundle.shallow" ]; then cat "$bundle.shallow"; else printf %s "$shallow"; fi >.git/shallow
[ -s .git/shallow ] || rm .git/shallow

git bundle unbundle "$bundle" >.git/sandcastle-refs
rm -rf "${bundle%/*}"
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
git read-tree --reset -u "$files"
git read-tree --reset HEAD
git rev-parse HEAD
