# Checks the image, then passes each signal that it reads on to the keeper, and answers with a line.
for tool in cat git grep head mkdir rm setsid tail tee wc; do
  command -v "$tool" >/dev/null || { echo "the image has no \`$tool\`" >&2 && exit 1; }
done
tail -s 0.02 </dev/null && mkdir -p "$workspace" || exit
until [ -s /dev/shm/.sandcastle-keeper ]; do sleep 0.02; done
read -r keeper </dev/shm/.sandcastle-keeper
while read -r signal; do
  kill -"$signal" "$keeper" && echo
done
