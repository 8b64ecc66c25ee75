# shellcheck shell=sh
# Runs one command on a cloud machine.
#
# Clouds lose NUL bytes, a last line without a line feed, the exit code, or the end of a command
# whose background child keeps its output open. So this script encodes output that must be exact,
# and ends both streams with `<mark>:<exit code>`.
#
# Arguments: the process tree's mark and rlimit; the prefix of the command's files; its folder;
# its stdin (a file, or - for base64 lines); its output's encoding, or Terminal; the command.
_mark=$1 _files=$3 _cwd=$4 _stdin=$5 _encoding=$6
# shellcheck disable=SC3045 # Shells have two flags for this limit.
{ ulimit -S -x "$2" || ulimit -S -w "$2"; } 2>/dev/null
shift 6
# The command was cancelled before the cloud started it.
[ ! -e "$_files.stop" ] || exit

if [ "$_encoding" = Terminal ]; then
  # Outlive a Ctrl-C that the command survives.
  trap : INT QUIT
  (cd "$_cwd" && exec "$@")
  echo $? >"$_files.out"
  exit
fi

# In a new session, background children outlive the process group that the cloud kills.
_setsid=$(command -v setsid)

run() {
  (
    [ "$_stdin" = - ] || exec <"$_stdin"
    rm -f "$_files.in" && cd "$_cwd" && exec $_setsid "$@"
  )
  _code=$?
  # The empty line pushes the mark through SDKs that read ahead.
  printf '%s:%d\n\n' "$_mark" $_code
  printf '%s:%d\n\n' "$_mark" $_code >&2
}

encode() {
  if [ "$_encoding" = Chunks ]; then
    # One line for each read, since base64 alone would wait for more input.
    while _chunk=$(dd bs=1048576 count=1 2>/dev/null | base64 | tr -d '\n') && [ "$_chunk" ]; do
      printf '%s\n\n' "$_chunk"
    done
  else
    {
      LC_ALL=C sed "/$_mark:[0-9]/q"
      # Drain the rest, so that a background child gets no SIGPIPE.
      exec 4<&0
      $_setsid cat <&4 >/dev/null 2>&1 3>&- &
    } | base64
  fi
}

run_encoded() {
  if [ "$_encoding" = Text ]; then
    run "$@"
  else
    { run "$@" 2>&1 >&3 3>&- | encode >&2; } 3>&1 | encode
  fi
}

if [ "$_stdin" = - ]; then
  # Reads on after the command has exited, so that the cloud refuses no late write.
  while read -r _line && [ "$_line" ]; do echo "$_line" | base64 -d; done 2>/dev/null | run_encoded "$@"
else
  run_encoded "$@"
fi
