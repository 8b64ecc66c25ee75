//! A choice whose one list of values feeds a flag, its help, its completions and its menu.

use std::ffi::OsStr;
use std::marker::PhantomData;

use clap::builder::{PossibleValue, TypedValueParser};
use sandcastle_core::agent::catalog::{AGENTS, CatalogEntry};
use sandcastle_core::error::Result;
use sandcastle_core::run::Caller;

use super::prompt::{self, MenuItem};

pub trait Selectable: Copy + Send + Sync + 'static {
    /// The noun in an error such as "Unknown issue tracker".
    const NOUN: &str;
    const QUESTION: &str;

    /// Each value, with its name and a short description.
    fn all() -> Vec<(Self, &'static str, &'static str)>;

    /// The values that the menu shows. The first is preselected.
    fn shown() -> Vec<(Self, &'static str, &'static str)> {
        Self::all()
    }
}

/// The flag's value, or else the user's choice.
pub async fn flag_or_prompt<T: Selectable>(caller: &Caller, flag: Option<T>) -> Result<T> {
    if let Some(value) = flag {
        return Ok(value);
    }
    let menu = T::shown().into_iter().map(|(value, name, hint)| MenuItem::new(value, name, hint));
    prompt::select(caller, T::QUESTION, menu.collect()).await
}

/// Parses a flag's value.
#[derive(Clone)]
pub struct NameParser<T>(PhantomData<T>);

pub fn by_name<T>() -> NameParser<T> {
    NameParser(PhantomData)
}

impl<T: Selectable> TypedValueParser for NameParser<T> {
    type Value = T;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        given: &OsStr,
    ) -> Result<T, clap::Error> {
        let all = T::all();
        all.iter().find(|(_, name, _)| given == *name).map(|found| found.0).ok_or_else(|| {
            let names: Vec<_> = all.iter().map(|(_, name, _)| *name).collect();
            let message = format!("Unknown {} {given:?}. Available: {}", T::NOUN, names.join(", "));
            clap::Error::raw(clap::error::ErrorKind::InvalidValue, message)
        })
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(T::all().into_iter().map(|(_, name, _)| PossibleValue::new(name))))
    }
}

pub type BuiltinAgent = &'static CatalogEntry;

impl Selectable for BuiltinAgent {
    const NOUN: &str = "agent";
    const QUESTION: &str = "Which agent?";

    fn all() -> Vec<(Self, &'static str, &'static str)> {
        AGENTS.iter().map(|agent| (agent, agent.name, agent.title)).collect()
    }
}
