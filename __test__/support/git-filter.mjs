// A git filter that lets a test act in the middle of a checkout.

/** Makes `script` the smudge command of the filter `odd`. */
export function setSmudgeFilter(s, script) {
  s.git("config", "--global", "filter.odd.smudge", s.program("smudge", script));
  s.git("config", "--global", "filter.odd.clean", "cat");
  s.git("config", "--global", "filter.odd.required", "true");
}
