# shellcheck shell=sh
# Checks the image's tools and creates the workspace, $1. Then it sends each signal that it reads to
# init.sh, and replies with an empty line.
for tool in cat git grep head mkdir rm setsid tail tee wc; do
  command -v "$tool" >/dev/null || { echo "the image has no \`$tool\`" >&2 && exit 1; }
done
tail -s 0.02 </dev/null && mkdir -p "$1" || exit
until [ -s /dev/shm/.sandcastle-init ]; do sleep 0.02; done
read -r init </dev/shm/.sandcastle-init
while read -r signal; do
  kill -"$signal" "$init" && echo
done
