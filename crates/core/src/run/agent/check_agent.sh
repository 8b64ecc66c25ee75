# shellcheck shell=sh
# Replies with what an agent lacks. Arguments: its program; a pattern for the variables that can log
# it in, or '' if that is unknown; the files in the home folder that can.
program=$1 variables=$2
shift 2
command -v "$program" >/dev/null || { echo "sandcastle-reply lacks=program" && exit; }
[ -n "$variables" ] || exit 0
env | grep -Eq "^($variables)=." && exit
for file; do
  [ ! -s "$HOME/$file" ] || exit 0
done
echo "sandcastle-reply lacks=key"
