# shellcheck shell=sh disable=SC2154 # probe.sh and stage.sh set the variables.
# Packs the work that the host lacks. Replies with the LFS objects and what the pack holds. It
# changes no ref, so it can run beside the agent.
#
# Arguments: this export's number; the branch; the "commit tree others" that the host last received;
# objects that it has; a tree to send again, if it may have pruned some; the largest pack it takes.
set -eu
number=$1 branch=$2 received=$3 known=$4 resend=$5 max_bytes=$6

export GIT_AUTHOR_NAME=Sandcastle GIT_AUTHOR_EMAIL=sandcastle@localhost
export GIT_COMMITTER_NAME=Sandcastle GIT_COMMITTER_EMAIL=sandcastle@localhost
# First, so that a change during the export is found by the next probe.
read_refs
# The agent may start a rebase at any moment, which moves HEAD but not the branch.
on_branch=no tip=HEAD
if [ "$(git symbolic-ref -q HEAD)" = "refs/heads/$branch" ]; then on_branch=yes tip=refs/heads/$branch; fi
commit=$(git rev-parse -q --verify "$tip" || git rev-parse --verify "refs/heads/$branch")
# An export that the host gave up on may still be running, or start late.
for folder in "$exports"/*; do
  [ "${folder##*/}" -ge "$number" ] 2>/dev/null || rm -rf "$folder" 2>/dev/null || true
done
folder=$exports/$number
mkdir -p "$folder"
echo "$refs" >"$folder/refs"

stage_files
tree=$(git write-tree)

# Stashes, detached commits that were switched away from, and branches and tags that the host lacks.
others=$({
  [ -z "$unfiltered" ] || echo "$unfiltered"
  grep -h . .git/rebase-*/autostash 2>/dev/null || true
  git rev-list --walk-reflogs refs/stash -- 2>/dev/null || true
  git log --walk-reflogs --format=%gs HEAD -- 2>/dev/null |
    sed -n 's/^checkout: moving from \([0-9a-f]\{40,\}\) to .*/\1/p'
  git for-each-ref --format='%(objectname) %(refname)' refs/heads refs/tags |
    grep -vxF -f .git/sandcastle-refs | cut -d ' ' -f 1
} | sort -u | while read -r id; do
  git merge-base --is-ancestor "$id" "$commit" 2>/dev/null || git rev-parse -q --verify "$id^{commit}" || true
done)

write_pack() {
  {
    for id in $commit $tree $others; do echo "$id"; done
    [ -z "$resend" ] || git rev-parse -q --verify "$resend^{tree}" || true
    # The agent's `git gc` may have removed some of these.
    {
      echo "$known"
      [ -n "$resend" ] || cut -d ' ' -f 1 .git/sandcastle-refs
    } | git cat-file --batch-check='^%(objectname)' | grep '^\^'
  } | git pack-objects -q --revs --delta-base-offset --stdout >"$folder/pack"
  bytes=$(($(wc -c <"$folder/pack")))
}
if [ "$commit $tree $others" != "$received" ] || [ -n "$resend" ]; then
  write_pack
  # A data set that was left lying about must not keep the commits from coming home.
  if [ $bytes -gt "$max_bytes" ] && unstage_large_files $((max_bytes / 64)); then
    complete=too-large
    tree=$(git write-tree)
    write_pack
  fi
  echo "sandcastle-reply bytes=$bytes"
fi
for object in .git/lfs/objects/*/*/*; do
  [ ! -f "$object" ] || echo "sandcastle-reply lfs=${object##*/}"
done
reply="complete=$complete on_branch=$on_branch commit=$commit tree=$tree"
for id in $others; do reply="$reply other=$id"; done
echo "sandcastle-reply $reply"
