# Moves a workspace that was synced before on to another commit and other files.
set -eu
bundle=$1 old_commit=$2 old_files=$3 commit=$4 files=$5

export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD" GIT_LFS_SKIP_SMUDGE=1
git bundle unbundle "$bundle" >/dev/null
rm -f "$bundle"
if [ "$old_commit $old_files" != "$commit $files" ]; then
  unhide
  # With the old files in the index, git removes those that are gone.
  git read-tree --reset "$old_files"
  git read-tree --reset -u "$files"
  git reset -q "$commit" --
fi
git rev-parse HEAD
