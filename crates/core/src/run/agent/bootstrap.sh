# shellcheck shell=sh
# Installs a program under ~/.local unless it is there, and prints the PATH that then finds it.
program=$1 package=$2 url=$3
has() { command -v "$1" >/dev/null 2>&1; }

has "$program" && exit 0
PATH=$PATH:$HOME/.local/bin
# Leave the repository, so that its .npmrc does not apply.
cd "$HOME" || exit
if has "$program"; then
  :
elif [ -n "$package" ] && has npm; then
  # Some CLIs put their binary in place with an install script, which npm 12 skips unless allowed.
  npm install --global --prefix "$HOME/.local" --no-audit --no-fund \
    --allow-scripts="${package%@*}" "$package" >&2 || exit
elif [ -n "$url" ] && has curl; then
  installer=$(curl -fsSL "$url") || exit
  printf '%s\n' "$installer" | bash -s -- ${package:+"${package##*@}"} >&2 || exit
else
  echo "It needs ${package:+npm}${package:+${url:+ or }}${url:+curl}, which the sandbox lacks." >&2
  exit 1
fi
has "$program" || { echo "The installer left no $program in $HOME/.local/bin." >&2 && exit 1; }
echo "PATH=$PATH"
