# shellcheck shell=sh disable=SC2154 # filter.sh sets the variables.
# Git's long-running filter protocol (gitattributes(5)), for a repository whose own config sets
# `filter.lfs.process`: git then ignores `clean` and `smudge`, and the setting can't be unset.

# Prints the next packet. Fails at the end of a list.
read_packet() {
  length=$(dd bs=1 count=4 2>/dev/null)
  case $length in
    '') exit ;;
    0000) return 1 ;;
  esac
  dd bs=$((0x$length - 4)) count=1 iflag=fullblock 2>/dev/null || exit
}

# Sets $mode and $path from the next list.
read_list() {
  while read_packet >"$content"; do
    line=$(cat "$content")
    case $line in
      command=*) mode=${line#*=} ;;
      pathname=*) path=${line#*=} ;;
    esac
  done
}

write_list() {
  for line; do printf '%04x%s\n' $((${#line} + 5)) "$line"; done
  printf 0000
}

write_content() {
  left=$(($(wc -c <"$1")))
  while [ "$left" -gt 0 ]; do
    length=$((left < 65516 ? left : 65516)) left=$((left - length))
    printf %04x $((length + 4))
    dd bs="$length" count=1 2>/dev/null || exit
  done <"$1"
  printf 0000
}

# Runs this script once for each file, until git closes the pipe.
serve() {
  read_list && write_list git-filter-server version=2
  read_list && write_list capability=clean capability=smudge
  while read_list; do
    while read_packet; do :; done >"$content"
    if sh "$0" "$mode" "$name" "$kind" "$path" <"$content" >"$content.out"; then
      write_list status=success && write_content "$content.out" && write_list
    else
      write_list status=error
    fi
  done
}

