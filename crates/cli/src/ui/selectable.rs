//! Something to choose from. One list feeds a flag, its help, its completions and its prompt.

use std::ffi::OsStr;
use std::marker::PhantomData;

use clap::builder::{PossibleValue, TypedValueParser};
use sandcastle_core::agent::catalog::{AGENTS, CatalogEntry};
use sandcastle_core::error::Result;
use sandcastle_core::run::Caller;

use crate::ui::prompt::{self, MenuItem};

pub trait Selectable: Copy + Send + Sync + 'static {
    /// As in "Unknown issue tracker".
    const KIND: &str;
    const QUESTION: &str;

    /// Each with its name and a few words about it. The first is preselected.
    fn all() -> Vec<(Self, &'static str, &'static str)>;

    /// Those that the prompt shows.
    fn shown() -> Vec<(Self, &'static str, &'static str)> {
        Self::all()
    }
}

/// The flag's value, or else the user's choice.
pub async fn flag_or_prompt<T: Selectable>(caller: &Caller, flag: Option<T>) -> Result<T> {
    let choice = |(value, name, about): (T, &str, &str)| MenuItem {
        value,
        label: name.into(),
        hint: about.into(),
    };
    match flag {
        Some(value) => Ok(value),
        None => {
            prompt::select(caller, T::QUESTION, T::shown().into_iter().map(choice).collect()).await
        }
    }
}

/// Reads a flag's value.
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
            let message = format!("Unknown {} {given:?}. Available: {}", T::KIND, names.join(", "));
            clap::Error::raw(clap::error::ErrorKind::InvalidValue, message)
        })
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(T::all().into_iter().map(|(_, name, _)| PossibleValue::new(name))))
    }
}

pub type BuiltinAgent = &'static CatalogEntry;

impl Selectable for BuiltinAgent {
    const KIND: &str = "agent";
    const QUESTION: &str = "Which agent?";

    fn all() -> Vec<(Self, &'static str, &'static str)> {
        AGENTS.iter().map(|agent| (agent, agent.name, agent.title)).collect()
    }
}
