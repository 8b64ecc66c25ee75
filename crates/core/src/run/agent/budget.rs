//! Limits on what a run may spend.

use crate::agent::Agent;
use crate::agent::meter::Spend;
use crate::error::{BudgetUnit, Error, ErrorKind, Result};

#[derive(Debug, Clone, Copy, Default)]
pub struct Budget {
    pub tokens: Option<f64>,
    pub usd: Option<f64>,
}

impl Budget {
    pub fn is_set(&self) -> bool {
        self.tokens.or(self.usd).is_some()
    }

    /// Refuses a limit that `agent` is known to give no figure for.
    pub fn check_reported(&self, agent: &Agent) -> Result<()> {
        if self.usd.is_none() || agent.meter().reports_cost() {
            return Ok(());
        }
        Err(Error::plain(format!(
            "budget.usd can't be kept, as {} reports no cost. Use budget.tokens.",
            agent.name
        )))
    }

    /// The limits that `spent` says nothing about.
    pub fn unmeasured(&self, spent: &Spend) -> Vec<&'static str> {
        let limits = self.against(spent).into_iter();
        limits.filter(|(_, limit, spent)| limit.is_some() && spent.is_none()).map(|l| l.0).collect()
    }

    pub fn check(&self, spent: &Spend) -> Result<()> {
        for (unit, limit, spent) in self.against(spent) {
            if let Some((limit, spent)) = limit.zip(spent).filter(|(limit, spent)| spent > limit) {
                return Err(exceeded(unit, limit, spent));
            }
        }
        Ok(())
    }

    /// What the next turn may spend. With nothing left, there is to be no next turn.
    pub fn usd_left(&self, spent: &Spend) -> Result<Option<f64>> {
        let Some(limit) = self.usd.filter(|limit| limit.is_finite()) else { return Ok(None) };
        let Some(spent) = spent.usd else { return Ok(Some(limit)) };
        match rounded(limit - spent) {
            left if left > 0.0 => Ok(Some(left)),
            _ => Err(exceeded("usd", limit, spent)),
        }
    }

    /// For a CLI that stopped itself at a limit, which may have been a lower one of the user's.
    /// It prices even a model that it doesn't know, for which `turn` has no cost.
    pub fn check_stopped(&self, before: &Spend, turn: &Spend) -> Result<()> {
        match (self.usd, turn.usd) {
            (Some(limit), None) => Err(exceeded("usd", limit, limit)),
            _ => self.usd_left(&(*before + *turn)).map(drop),
        }
    }

    fn against(&self, spent: &Spend) -> [(&'static str, Option<f64>, Option<f64>); 2] {
        [("tokens", self.tokens, spent.tokens()), ("usd", self.usd, spent.usd)]
    }
}

fn rounded(amount: f64) -> f64 {
    (amount * 1e6).round() / 1e6
}

fn exceeded(unit: &str, limit: f64, spent: f64) -> Error {
    let how = if spent > limit { "over" } else { "all of" };
    let message = format!(
        "The run spent {} {unit}, {how} its budget of {limit}, so it was stopped. \
         Its work is kept. Raise budget.{unit} if it needs more.",
        rounded(spent)
    );
    let unit = if unit == "usd" { BudgetUnit::Usd } else { BudgetUnit::Tokens };
    Error::new(ErrorKind::BudgetExceeded { unit, limit, spent }, message)
}
