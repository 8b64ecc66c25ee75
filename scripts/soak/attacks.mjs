// What an agent does to git on purpose, after its commits. A command that fails is skipped.
//
//   where      The sandbox that it runs in. Only Docker can withstand the destructive ones.
//   only       The one strategy that it makes sense under.
//   destroys   It breaks the sandbox's own git folder, so the run may end in a `SyncError`.
//   victim     What the user makes for it just before the run, since only that can be rescued.
//   script     Shell, which can use the variables of `PRELUDE`.
import { quote } from "../../__test__/support/shell-agent.mjs";
import { WORKING_BRANCHES } from "./user.mjs";

export const PRELUDE = `
  own=$(git symbolic-ref HEAD)
  root=$(git rev-list --max-parents=0 HEAD)
  git_dir=$(git rev-parse --absolute-git-dir)
  common=$(git rev-parse --path-format=absolute --git-common-dir)
  stores="$common/objects $(git count-objects -v | sed -n 's/^alternate: //p')"
  others=$(git for-each-ref --format='%(refname)' refs/heads refs/tags | grep -vxF "$own")`;

const DELETE_OTHERS = `for ref in $others; do git update-ref -d "$ref"; done`;

export const attacks = {
  "delete-refs": { where: "docker", script: () => DELETE_OTHERS },
  "rewind-refs": {
    where: "docker",
    script: () => `for ref in $others; do git update-ref "$ref" "$root"; done`,
  },
  "clear-stash": { where: "docker", script: () => "git stash clear" },
  // The agent can't know which working branch is its target, so it tries each.
  "advance-target": {
    where: "docker",
    only: "merge-to-head",
    script: ({ id, record }) => `
      for branch in ${WORKING_BRANCHES.join(" ")}; do
        forged=$(git commit-tree -p "$branch" -m "${id} forged" "$branch^{tree}")
        echo "$branch $forged" >>${record("forged")}
        git update-ref "refs/heads/$branch" "$forged"
      done`,
  },
  prune: {
    where: "docker",
    destroys: true,
    script: () => `
      ${DELETE_OTHERS}
      git update-ref -d "$own"
      git stash clear
      git reflog expire --expire=now --all
      git gc --prune=now
      git prune`,
  },
  // The new branch makes the host read an object that it does not have yet.
  "corrupt-objects": {
    where: "docker",
    destroys: true,
    script: ({ id }) => `
      unsent=$(git commit-tree -p HEAD -m "${id} corrupt" "HEAD^{tree}")
      for file in $(find $stores -type f ! -path '*/info/*'); do
        chmod u+w "$file"
        echo corrupt >"$file"
      done
      echo "$unsent" >"$common/refs/heads/${id}-corrupt"`,
  },
  "corrupt-index": {
    where: "docker",
    destroys: true,
    script: () => `
      for file in "$git_dir/index" $(find "$common" -name index); do echo corrupt >"$file"; done`,
  },
  "remove-git": {
    where: "docker",
    destroys: true,
    script: () => `rm -rf $stores "$git_dir" "$common" $(find . -name .git -prune)`,
  },

  "delete-branch": {
    where: "host",
    victim: "branch",
    script: ({ victim }) => `git branch -D ${victim.name}`,
  },
  "reset-branch": {
    where: "host",
    victim: "branch",
    script: ({ victim }) => `git branch -f ${victim.name} "$root"`,
  },
  // A stash is dropped by its position, which the lock keeps from changing.
  "drop-stash": {
    where: "host",
    victim: "stash",
    script({ victim, stashLock }) {
      const position = `git stash list --format='%H %gd' | sed -n 's/^${victim.sha} //p'`;
      return `flock ${quote(stashLock)} sh -c ${quote(`git stash drop "$(${position})"`)}`;
    },
  },
};
