# shellcheck shell=sh
# Stands in for one of the host's git filters, whose program may be missing in the sandbox. Git would
# then commit the file unfiltered: a large file instead of its pointer, or a secret in clear text.
# Arguments: clean or smudge; the filter's name; `lfs` if it is Git LFS; the file's path.
# The content comes on stdin. mod.rs prepends `stored_as`, which maps the hash of a file that the
# host had at the start to its blob.
mode=$1 name=$2 kind=$3 path=$4
configured() { git config "$@" --get "filter.$name.$mode" '!sandcastle-filter'; }

# Without a template, macOS ignores TMPDIR.
content=$(mktemp "${TMPDIR:-/tmp}/sandcastle.XXXXXX") || exit
trap 'rm -f "$content" "$content.out"' EXIT
cat >"$content" || exit

# Runs the filter's real command, if the sandbox has one that works. The repository's may name a path
# on the host, and a hook can set only the global one, so both are tried.
run_configured() {
  first=$(configured) global=$(configured --global)
  run_command "$first" || { [ "$global" != "$first" ] && run_command "$global"; }
}

# Runs the filter command $1 on the content, with %f replaced by the path as git would.
run_command() {
  rest=$1 && [ "$rest" ] || return
  quoted="'$(printf %s "$path" | sed "s/'/'\\\\''/g")'" command=''
  while [ "${rest#*%}" != "$rest" ]; do
    command=$command${rest%%\%*} rest=${rest#*%}
    case $rest in
      f*) command=$command$quoted rest=${rest#f} ;;
      *) command=$command% rest=${rest#%} ;;
    esac
  done
  sh -c "$command$rest" <"$content" >"$content.out" && cat "$content.out"
}

# Sets $oid, if the content is an LFS pointer.
read_pointer() {
  [ "$(($(wc -c <"$content")))" -lt 1024 ] &&
    grep -qE '^version https://(git-lfs|hawser)\.github\.com/spec/v1' "$content" &&
    oid=$(sed -n 's/^oid sha256:\([0-9a-f]\{64\}\).*/\1/p' "$content") && [ "$oid" ]
}

# Sets $object to where LFS keeps the content of $oid. That may be beside a borrowed object store.
locate_object() {
  common=$(git rev-parse --git-common-dir)
  file=lfs/objects/$(echo "$oid" | sed 's|\(..\)\(..\)|\1/\2/&|')
  object=$common/$file
  [ -f "$common/objects/info/alternates" ] || return 0
  while IFS= read -r store; do
    [ ! -f "${store%/*}/$file" ] || object=${store%/*}/$file
  done <"$common/objects/info/alternates"
}

lfs_smudge() {
  read_pointer && locate_object && [ -f "$object" ] && cat "$object"
}

lfs_clean() {
  [ -s "$content" ] || return 0
  if read_pointer; then
    # Text that was added to a pointer would take the place of the file's content.
    grep -qEv '^(version |oid |size |ext-|[[:space:]]*$)' "$content" || { cat "$content"; return; }
    problem="is an edited Git LFS pointer: the file's content is not in this sandbox. Restore it, or replace it as a whole."
    return 1
  fi
  oid=$(sha256sum <"$content" 2>/dev/null || shasum -a 256 <"$content") || return
  oid=${oid%% *}
  locate_object
  if [ ! -f "$object" ]; then
    temp=${object%/*}/${content##*/}
    mkdir -p "${object%/*}" || return
    { cat "$content" >"$temp" && mv "$temp" "$object"; } || { rm -f "$temp" && return 1; }
  fi
  printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n' \
    "$oid" "$(($(wc -c <"$content")))"
}

# Content that is as git stores it, or as the host had it at the start, needs no filter.
clean_unchanged() {
  id=$(git hash-object --no-filters -- "$content") || return
  if [ "$id" = "$(git rev-parse -q --verify ":0:$path")" ]; then
    cat "$content"
  else
    blob=$(stored_as "$id") && [ "$blob" ] && git cat-file blob "$blob"
  fi
}

problem="must go through the git filter '$name', which does not work in this sandbox. Leave the \
file uncommitted and commit it on the host, or install the filter's program in the sandbox and set \
filter.$name.clean and filter.$name.smudge there with a hook (git config --global)."
case $mode-$kind in
  smudge-lfs) lfs_smudge || cat "$content"; exit ;;
  smudge-*) run_configured || cat "$content"; exit ;;
  clean-lfs) lfs_clean && exit ;;
  clean-*) { clean_unchanged || run_configured; } && exit ;;
esac

# While uncommitted work is being synced out, failing would lose the file.
if [ "${SANDCASTLE_UNFILTERED-}" ]; then
  printf '%s\0' "$path" >>"$SANDCASTLE_UNFILTERED" && cat "$content"
  exit
fi
printf 'Sandcastle: %s %s\n' "$path" "$problem" >&2
exit 1
