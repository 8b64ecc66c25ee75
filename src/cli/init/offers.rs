//! What there is to choose from. One list feeds a flag, its help, its completions and its prompt.

use std::env::consts::OS;
use std::ffi::OsStr;
use std::marker::PhantomData;

use clap::builder::{PossibleValue, TypedValueParser};

use crate::agent::catalog::{AGENTS, Listing};
use crate::cli::ask::{self, Choice};
use crate::cli::image::Engine;
use crate::error::Result;
use crate::run::Caller;
use crate::sandbox::native::Mechanism;

pub trait Offer: Copy + Send + Sync + 'static {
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
pub async fn choose<T: Offer>(caller: &Caller, flag: Option<T>) -> Result<T> {
    let choice = |(value, name, about): (T, &str, &str)| Choice {
        value,
        label: name.into(),
        hint: about.into(),
    };
    match flag {
        Some(value) => Ok(value),
        None => {
            ask::select(caller, T::QUESTION, T::shown().into_iter().map(choice).collect()).await
        }
    }
}

/// Reads a flag's value.
#[derive(Clone)]
pub struct ByName<T>(PhantomData<T>);

pub fn by_name<T>() -> ByName<T> {
    ByName(PhantomData)
}

impl<T: Offer> TypedValueParser for ByName<T> {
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

pub type Agent = &'static Listing;

impl Offer for Agent {
    const KIND: &str = "agent";
    const QUESTION: &str = "Which agent?";

    fn all() -> Vec<(Self, &'static str, &'static str)> {
        AGENTS.iter().map(|agent| (agent, agent.name, agent.title)).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sandbox {
    Image(Engine),
    Native(Mechanism),
}

impl Sandbox {
    /// Also that of its factory, and of its module.
    pub fn name(self) -> &'static str {
        Self::all().into_iter().find(|offer| offer.0 == self).map_or("", |offer| offer.1)
    }

    pub fn engine(self) -> Option<Engine> {
        match self {
            Self::Image(engine) => Some(engine),
            Self::Native(_) => None,
        }
    }
}

impl Offer for Sandbox {
    const KIND: &str = "sandbox provider";
    const QUESTION: &str = "Which sandbox should it work in?";

    fn all() -> Vec<(Self, &'static str, &'static str)> {
        const NATIVE: &str = "recommended: your own tools, with no image to build";
        vec![
            (Self::Image(Engine::Docker), "docker", "a container, from an image that you can edit"),
            (Self::Image(Engine::Podman), "podman", "a container, with no daemon"),
            (Self::Native(Mechanism::Bwrap), "bwrap", NATIVE),
            (Self::Native(Mechanism::Seatbelt), "seatbelt", NATIVE),
        ]
    }

    fn shown() -> Vec<(Self, &'static str, &'static str)> {
        let mut shown = Self::all();
        shown.retain(|offer| match offer.0 {
            Self::Image(_) => true,
            Self::Native(Mechanism::Bwrap) => OS == "linux",
            Self::Native(Mechanism::Seatbelt) => OS == "macos",
        });
        shown.sort_by_key(|offer| offer.0.engine().is_some());
        shown
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tracker {
    GitHub,
    Beads,
    Custom,
}

impl Offer for Tracker {
    const KIND: &str = "issue tracker";
    const QUESTION: &str = "Where are your issues?";

    fn all() -> Vec<(Self, &'static str, &'static str)> {
        vec![
            (Self::GitHub, "github-issues", "through gh"),
            (Self::Beads, "beads", "through bd"),
            (Self::Custom, "custom", "anywhere else: your agent helps you connect it"),
        ]
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Template {
    Blank,
    SimpleLoop,
    /// Each issue is worked on a branch of its own.
    Branches {
        plans: bool,
        reviews: bool,
    },
}

impl Template {
    pub fn plans(self) -> bool {
        matches!(self, Self::Branches { plans: true, .. })
    }

    pub fn reviews(self) -> bool {
        matches!(self, Self::Branches { reviews: true, .. })
    }
}

impl Offer for Template {
    const KIND: &str = "template";
    const QUESTION: &str = "Which template?";

    fn all() -> Vec<(Self, &'static str, &'static str)> {
        let branches = |plans, reviews| Self::Branches { plans, reviews };
        vec![
            (Self::Blank, "blank", "one run of one prompt"),
            (Self::SimpleLoop, "simple-loop", "work, check and land one issue after another"),
            (
                branches(false, true),
                "sequential-reviewer",
                "one issue after another, each reviewed",
            ),
            (branches(true, false), "parallel-planner", "plan, then work on issues side by side"),
            (
                branches(true, true),
                "parallel-planner-with-review",
                "planned, side by side, each reviewed",
            ),
        ]
    }
}
