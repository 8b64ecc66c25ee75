//! Naming the options that nothing read, each with the nearest one that something did.
//!
//! There is no list of known options: an option is known if [`Js::get`] was asked for it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use napi::Env;
use napi::bindgen_prelude::{ToNapiValue, Unknown};
use napi_derive::napi;

use super::call::Call;
use super::outcome::{Outcome, Pending, async_export, sync_export};
use super::value::{Js, member_path};
use sandcastle_core::error::Result;
use sandcastle_core::run::Caller;

/// The least Jaro-Winkler similarity at which one name is offered for another.
const MIN_SIMILARITY: f64 = 0.8;

/// Runs a synchronous export on its options. `callee` is the user's name for it, such as `docker()`.
pub fn sync_with_options<T>(
    callee: &str,
    given: Unknown<'_>,
    read: impl FnOnce(&Js<'_>) -> Result<T>,
) -> Outcome<T> {
    let mut warnings = Vec::new();
    sync_export(|| read_options(callee, given, |warning| warnings.push(warning), read))
        .with_warnings(warnings)
}

/// Runs an asynchronous export on its options, as [`later`] does.
pub fn async_with_options<'env, T, F>(
    env: &'env Env,
    call: &Call,
    callee: &str,
    given: Unknown<'_>,
    start: impl FnOnce(Caller, &Js<'_>) -> Result<F>,
) -> Pending<'env, T>
where
    T: ToNapiValue + Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    async_export(env, call, |caller| {
        let warn = |warning| call.caller.console.err(warning + "\n");
        read_options(callee, given, warn, |given| start(caller, given))
    })
}

/// For options that the facade reads.
#[napi]
pub fn check_option_names(callee: String, given: Unknown<'_>, known: Vec<String>) -> Outcome<()> {
    sync_with_options(&callee, given, |given| {
        known.iter().try_for_each(|key| given.get(key).map(drop))
    })
}

fn read_options<T>(
    callee: &str,
    given: Unknown<'_>,
    mut warn: impl FnMut(String),
    read: impl FnOnce(&Js<'_>) -> Result<T>,
) -> Result<T> {
    let tracker = Rc::new(OptionTracker::default());
    let result = read(&Js::options(given)?.tracked(&tracker));
    // After a refusal the rest went unread, so only a misspelling of what was missing is named.
    let missing = tracker.missing.take();
    for (option, nearest) in tracker.unread() {
        if result.is_ok() || missing.as_ref().is_some_and(|missing| nearest.contains(missing)) {
            let advice = match nearest.join("` or `") {
                names if names.is_empty() => names,
                names => format!(" Did you mean `{names}`?"),
            };
            warn(format!(
                "Sandcastle: `{option}` is not an option of {callee}, and is ignored.{advice}"
            ));
        }
    }
    result
}

/// What was read of one call's options.
#[derive(Default)]
pub struct OptionTracker {
    /// By each object's path.
    objects: RefCell<BTreeMap<String, ObjectKeys>>,
    /// The path of a required option that was not given.
    missing: RefCell<Option<String>>,
}

struct ObjectKeys {
    given: Vec<String>,
    asked: Vec<String>,
}

impl OptionTracker {
    /// Notes that `object` was asked for `key`. `given` lists the keys that it has.
    pub fn record_read(&self, object: &str, key: &str, given: impl FnOnce() -> Vec<String>) {
        let mut objects = self.objects.borrow_mut();
        let new = || ObjectKeys { given: given(), asked: Vec::new() };
        objects.entry(object.into()).or_insert_with(new).asked.push(key.into());
    }

    pub fn record_missing(&self, path: &str) {
        self.missing.replace(Some(path.into()));
    }

    /// The path of each option that was given and not asked for, and the paths to offer for it.
    fn unread(&self) -> Vec<(String, Vec<String>)> {
        let objects = self.objects.borrow();
        let mut unread = Vec::new();
        for (object, ObjectKeys { given, asked }) in objects.iter() {
            for key in given.iter().filter(|key| !asked.contains(key)) {
                // The right name at the wrong depth, as in `hooks.onSandboxReady`.
                let below = member_path(object, "");
                let mut suggestions: Vec<_> = objects
                    .iter()
                    .filter(|(path, keys)| path.starts_with(&below) && keys.asked.contains(key))
                    .filter(|(path, _)| !path.contains('['))
                    .map(|(path, _)| member_path(path, key))
                    .collect();
                if suggestions.is_empty() {
                    suggestions.extend(nearest(key, asked).map(|known| member_path(object, known)));
                }
                unread.push((member_path(object, key), suggestions));
            }
        }
        unread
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
