# shellcheck shell=sh
# The container's PID 1, which runs the image's command, "$@". A shell that waits for a command also
# reaps orphans, so the engine needs no init program.
trap : HUP INT QUIT TERM
# An agent's `pkill sleep` must not end the container.
while "$@"; code=$?; [ "$code" -gt 128 ]; do set -- sleep infinity; done
exit "$code"
