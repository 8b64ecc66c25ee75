# shellcheck shell=sh disable=SC2154 # probe.sh sets the variables.
# Completes the export that clone.sh began, so that a probe has something to compare with.
read_refs
echo "$refs" >"$exports/0/refs"
