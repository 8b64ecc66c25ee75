//! One budget for all of a backlog's runs.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::cancel::Cancel;
use crate::events::{EventKind, RunEvent, RunId, Spend};
use crate::run::agent::Budget;

pub const BUDGET_SPENT: &str = "The budget is spent. Raise `budget`, or run the backlog again.";

pub struct Spending {
    budget: Budget,
    runs: Mutex<Runs>,
}

#[derive(Default)]
struct Runs {
    ended: Spend,
    running: HashMap<RunId, Spend>,
    /// The runs whose agent is at work. The others cost nothing more, and are left to land.
    spenders: HashMap<RunId, Cancel>,
    has_overrun: bool,
}

impl Runs {
    fn total(&self) -> Spend {
        self.running.values().fold(self.ended, |total, spent| total + *spent)
    }
}

impl Spending {
    pub fn new(budget: Budget) -> Self {
        Self { budget, runs: Mutex::default() }
    }

    pub fn total(&self) -> Spend {
        self.runs.lock().total()
    }

    /// `None` if nothing is left.
    pub fn left(&self) -> Option<Budget> {
        self.budget.after(&self.total())
    }

    /// Follows the run that `cancel` stops, and stops the other agents if it uses the budget up.
    pub fn observe(&self, RunEvent { kind, run_id, .. }: &RunEvent, cancel: &Cancel) {
        let mut runs = self.runs.lock();
        match *kind {
            EventKind::AgentStarted => drop(runs.spenders.insert(*run_id, cancel.clone())),
            EventKind::Usage { total_usage: usage, cost_usd: usd } => {
                runs.running.insert(*run_id, Spend { usage, usd });
            }
            EventKind::AgentStopped | EventKind::LandingStarted => {
                drop(runs.spenders.remove(run_id))
            }
            EventKind::RunEnded(_) => {
                runs.spenders.remove(run_id);
                runs.ended = runs.ended + runs.running.remove(run_id).unwrap_or_default();
            }
            _ => return,
        }
        if self.budget.after(&runs.total()).is_none() {
            // An agent may report its cost only as it finishes, and that work is paid for. If it
            // carries on instead, its next report stops it.
            let is_first_report = matches!(kind, EventKind::Usage { .. })
                && !std::mem::replace(&mut runs.has_overrun, true);
            runs.spenders
                .iter()
                .filter(|(id, _)| !is_first_report || *id != run_id)
                .for_each(|(_, it)| it.cancel());
        }
    }
}
