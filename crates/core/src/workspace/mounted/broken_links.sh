# shellcheck shell=sh
# Replies with the index of each argument that is a dangling link.
index=0
for path; do
  if [ -L "$path" ] && [ ! -e "$path" ]; then echo "sandcastle-reply broken=$index"; fi
  index=$((index + 1))
done
