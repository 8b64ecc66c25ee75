//! Warns of options that nothing read, and suggests the nearest ones that were read.
//!
//! There is no list of known options: an option is known if the code that reads options asks for it.

use std::cell::RefCell;
use std::collections::BTreeMap;

/// The lowest Jaro-Winkler similarity at which one name is suggested for another.
const MIN_SIMILARITY: f64 = 0.8;

/// Records which of one call's options were read.
#[derive(Default)]
pub struct OptionTracker {
    /// Keyed by each object's path, such as `hooks.host`.
    objects: RefCell<BTreeMap<String, ObjectKeys>>,
    /// The path of a required option that was not given.
    missing: RefCell<Option<String>>,
}

struct ObjectKeys {
    given: Vec<String>,
    read: Vec<String>,
}

pub fn member_path(object: &str, key: &str) -> String {
    if object.is_empty() { key.into() } else { [object, ".", key].concat() }
}

impl OptionTracker {
    /// Records that `key` was read from `object`. `given` lists the keys that the object has.
    pub fn record_read(&self, object: &str, key: &str, given: impl FnOnce() -> Vec<String>) {
        let new = || ObjectKeys { given: given(), read: Vec::new() };
        self.objects.borrow_mut().entry(object.into()).or_insert_with(new).read.push(key.into());
    }

    pub fn record_missing(&self, path: &str) {
        self.missing.replace(Some(path.into()));
    }

    /// A warning for each unread option of `callee`. If an invalid option stopped the reading, valid
    /// ones went unread too, so only a misspelling of the missing option is reported.
    pub fn warnings(&self, callee: &str, was_read_fully: bool) -> Vec<String> {
        let missing = self.missing.borrow();
        let mut warnings = Vec::new();
        for (object, ObjectKeys { given, read }) in self.objects.borrow().iter() {
            for key in given.iter().filter(|key| !read.contains(key)) {
                let suggestions = self.suggestions(object, key, read);
                if !was_read_fully && !missing.iter().any(|path| suggestions.contains(path)) {
                    continue;
                }
                let advice = match suggestions.join("` or `") {
                    names if names.is_empty() => names,
                    names => format!(" Did you mean `{names}`?"),
                };
                let option = member_path(object, key);
                warnings.push(format!(
                    "Sandcastle: `{option}` is not an option of {callee}, and is ignored.{advice}"
                ));
            }
        }
        warnings
    }

    /// The same key in a nested object, as for `hooks.onSandboxReady`, or else the nearest sibling.
    fn suggestions(&self, object: &str, key: &String, siblings: &[String]) -> Vec<String> {
        let (objects, prefix) = (self.objects.borrow(), member_path(object, ""));
        let mut paths: Vec<_> = objects
            .iter()
            .filter(|(path, _)| path.starts_with(&prefix) && !path.contains('['))
            .filter(|(_, keys)| keys.read.contains(key))
            .map(|(path, _)| member_path(path, key))
            .collect();
        if paths.is_empty() {
            paths.extend(nearest(key, siblings).map(|sibling| member_path(object, sibling)));
        }
        paths
    }
}

fn nearest<'a>(key: &str, known: &'a [String]) -> Option<&'a str> {
    let key = key.to_lowercase();
    let ranked = known.iter().filter_map(|name| {
        let lower = name.to_lowercase();
        let distance = strsim::osa_distance(&key, &lower);
        let is_near = distance <= 1
            || (key.len() > 3 && lower.contains(&key))
            || strsim::jaro_winkler(&key, &lower) >= MIN_SIMILARITY;
        is_near.then_some((distance, name.as_str()))
    });
    ranked.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}
