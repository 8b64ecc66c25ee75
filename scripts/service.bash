# Functions shared by the scripts that start a service for the tests.
# shellcheck disable=SC2154 # Each script sets `state`, its data folder.

fail() {
  echo "$0: $1" >&2
  exit 1
}

# Anyone can make a folder in /var/tmp, and root is about to trust what is in these.
require_root_and_own() {
  local folder
  ((EUID == 0)) || fail "must be run as root"
  for folder; do
    [[ ! -e $folder || (-O $folder && ! -L $folder) ]] || fail "$folder is not root's own folder"
  done
}

# For each PROGRAM:PACKAGE, installs the Debian package unless the program is there.
install_missing() {
  local pair missing=()
  for pair; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  ((${#missing[@]} > 0)) || return 0
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# Polls a command for up to two minutes.
eventually() {
  local deadline=$((SECONDS + 120))
  until "$@" &>"$state/probe.log"; do
    ((SECONDS < deadline)) || fail "gave up on \`$*\`: $(tail -n 20 "$state"/*.log)"
    sleep 0.2
  done
}

# Unmounts first, so that the deletion can't reach into a container's bind mounts.
delete_state() {
  findmnt --raw --noheadings --output TARGET | awk -v prefix="$state/" 'index($0, prefix) == 1' |
    sort --reverse | xargs -r umount --lazy
  rm -rf --one-file-system "$state"
}

# Writes `$state/as-rootless COMMAND`, which runs a command as uid $1. It sees the working directory,
# and node, wherever those are.
write_as_rootless() {
  echo "$(id -nu "$1"):200000:65536" >"$state/subids"
  touch -a /etc/subuid /etc/subgid
  mkdir "$state"/{bin,cwd}
  cp "$(node -p process.execPath)" "$state/bin/node"
  # The user's subordinate ids exist only in a mount namespace of the command's own.
  cat >"$state/as-rootless" <<SH
#!/bin/sh
exec unshare --mount sh -ec '
  mount --bind $state/subids /etc/subuid
  mount --bind $state/subids /etc/subgid
  mount --rbind . $state/cwd
  cd $state/cwd
  PATH=$state/bin:\$PATH
  exec setpriv --reuid=$1 --regid=$1 --clear-groups "\$@"' sh "\$@"
SH
  chmod 755 "$state/as-rootless"
}
