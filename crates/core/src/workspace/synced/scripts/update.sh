# shellcheck shell=sh
# Updates a synced workspace to another commit and another tree of files.
set -eu
bundle=$1 old_commit=$2 old_tree=$3 commit=$4 tree=$5

export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_LFS_SKIP_SMUDGE=1
git bundle unbundle "$bundle" >/dev/null
rm -f "$bundle"
if [ "$old_commit $old_tree" != "$commit $tree" ]; then
  clear_index_flags
  # With the old files in the index, git removes those that are gone.
  git read-tree --reset "$old_tree"
  git read-tree --reset -u "$tree"
  git reset -q "$commit" --
fi
echo "sandcastle-reply head=$(git rev-parse HEAD)"
