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
    pub(super) fn is_set(&self) -> bool {
        self.tokens.or(self.usd).is_some()
    }

    /// What is left of it after `spent`, or `None` if a limit has been reached.
    pub fn after(self, spent: &Spend) -> Option<Self> {
        let left = |limit: Option<f64>, spent: Option<f64>| {
            limit.map(|it| rounded(it - spent.unwrap_or(0.0)))
        };
        let (tokens, usd) = (left(self.tokens, spent.tokens()), left(self.usd, spent.usd));
        tokens.iter().chain(&usd).all(|left| *left > 0.0).then_some(Self { tokens, usd })
    }

    /// Refuses a cost limit for an agent that is known not to report its cost.
    pub fn check_reported(&self, agent: &Agent) -> Result<()> {
        if self.usd.is_none() || !agent.meter().reading().lacks_cost {
            return Ok(());
        }
        let problem = format!("budget.usd can't be kept, as {} reports no cost", agent.name);
        Err(Error::plain(format!("{problem}. Use budget.tokens.")))
    }

    /// The options that are set, but for which `spent` has no figure.
    pub(super) fn unmeasured(&self, spent: &Spend) -> Vec<&'static str> {
        let tokens = (self.tokens.is_some() && spent.usage.is_none()).then_some("budget.tokens");
        let usd = (self.usd.is_some() && spent.usd.is_none()).then_some("budget.usd");
        tokens.into_iter().chain(usd).collect()
    }

    pub(super) fn check(&self, spent: &Spend) -> Result<()> {
        let check = |unit, limit: Option<f64>, spent| match limit.zip(spent) {
            Some((limit, spent)) if spent > limit => Err(exceeded(unit, limit, spent)),
            _ => Ok(()),
        };
        check(BudgetUnit::Tokens, self.tokens, spent.tokens())?;
        check(BudgetUnit::Usd, self.usd, spent.usd)
    }

    /// What the next turn may spend. Fails if nothing is left.
    pub(super) fn usd_left(&self, spent: &Spend) -> Result<Option<f64>> {
        let Some(limit) = self.usd.filter(|limit| limit.is_finite()) else { return Ok(None) };
        let Some(spent) = spent.usd else { return Ok(Some(limit)) };
        match rounded(limit - spent) {
            left if left > 0.0 => Ok(Some(left)),
            _ => Err(exceeded(BudgetUnit::Usd, limit, spent)),
        }
    }

    /// For a CLI that stopped itself at a cost limit: ours, or a lower one in the user's `extraArgs`.
    pub(super) fn check_after_cli_limit(&self, before: &Spend, turn: &Spend) -> Result<()> {
        match (self.usd, turn.usd) {
            // The CLI counts a guessed price for an unknown model, for which `turn` has no cost.
            (Some(limit), None) => Err(exceeded(BudgetUnit::Usd, limit, limit)),
            _ => self.usd_left(&(*before + *turn)).map(drop),
        }
    }
}

fn rounded(amount: f64) -> f64 {
    (amount * 1e6).round() / 1e6
}

fn exceeded(unit: BudgetUnit, limit: f64, spent: f64) -> Error {
    let how = if spent > limit { "over" } else { "all of" };
    let key = if unit == BudgetUnit::Usd { "usd" } else { "tokens" };
    let message = format!(
        "The run spent {} {key}, {how} its budget of {limit}, so it was stopped. \
         Its work is kept. Raise budget.{key} if it needs more.",
        rounded(spent)
    );
    Error::new(ErrorKind::BudgetExceeded { unit, limit, spent }, message)
}
