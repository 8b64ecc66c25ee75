//! What an ACP agent has spent in one turn.

use std::collections::BTreeMap;

use agent_client_protocol::v1::schema::{self, PromptResponse, SessionUpdate};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::agent::meter::{Spend, Usage};

/// Each session's last known cost, by agent and id. ACP gives only a session's running total.
static SESSION_COSTS: Mutex<BTreeMap<(String, String), f64>> = Mutex::new(BTreeMap::new());

pub struct SessionMeter {
    agent: String,
    /// Its id, once it is open.
    session: String,
    /// `None` for a session that another process began, unless the agent has said.
    cost_before: Option<f64>,
    cost: Option<f64>,
    /// Tokens as the prompts' responses give them and, as Qwen does, each model call's update.
    by_prompt: Spend,
    by_call: Spend,
}

impl SessionMeter {
    pub fn new(agent: &str, resumed: Option<&str>) -> Self {
        let known = |id: &str| SESSION_COSTS.lock().get(&(agent.into(), id.into())).copied();
        let (cost_before, [by_prompt, by_call]) =
            (resumed.map_or(Some(0.0), known), Default::default());
        Self {
            agent: agent.into(),
            session: String::new(),
            cost_before,
            cost: None,
            by_prompt,
            by_call,
        }
    }

    /// Notes the cost so far, for a turn that resumes the session before it has reported any.
    pub fn open(&mut self, session: &str) {
        self.session = session.into();
        self.cost_before.inspect(|cost| self.remember(*cost));
    }

    fn remember(&self, cost: f64) {
        SESSION_COSTS.lock().insert((self.agent.clone(), self.session.clone()), cost);
    }

    /// For an update from before the prompt.
    pub fn read_history(&mut self, update: &SessionUpdate) {
        self.cost_before = cost_of(update).or(self.cost_before);
    }

    pub fn read_update(&mut self, update: &SessionUpdate) {
        if let Some(cost) = cost_of(update) {
            self.cost = Some(cost);
            self.remember(cost);
        }
        if let SessionUpdate::AgentMessageChunk(chunk) = update
            && let Some(usage) = chunk.meta.as_ref().and_then(|meta| meta.get("usage"))
        {
            self.by_call = self.by_call + tokens(schema::Usage::deserialize(usage).ok().as_ref());
        }
    }

    pub fn read_response(&mut self, response: &PromptResponse) {
        self.by_prompt = self.by_prompt + tokens(response.usage.as_ref());
    }

    pub fn spent(&self) -> Spend {
        // A lower total is that of an agent that counts anew in each process.
        let added = |(cost, before): (f64, f64)| if cost < before { cost } else { cost - before };
        let usd = self.cost.zip(self.cost_before).map(added);
        Spend { usage: self.by_prompt.usage.or(self.by_call.usage), usd }
    }
}

/// An agent reports 0 for a model that it has no price for.
fn cost_of(update: &SessionUpdate) -> Option<f64> {
    let SessionUpdate::UsageUpdate(update) = update else { return None };
    let cost = update.cost.as_ref().filter(|cost| cost.currency == "USD")?;
    Some(cost.amount).filter(|amount| *amount > 0.0)
}

/// Agents differ in whether the input includes cached tokens, and the output thoughts. The total tells.
fn tokens(usage: Option<&schema::Usage>) -> Spend {
    let usage = usage.map(|usage| {
        let [total, input, output] =
            [usage.total_tokens, usage.input_tokens, usage.output_tokens].map(|it| it as f64);
        let [read, written, thoughts] =
            [usage.cached_read_tokens, usage.cached_write_tokens, usage.thought_tokens]
                .map(|it| it.unwrap_or(0) as f64);
        let output = if total >= input + output + thoughts { output + thoughts } else { output };
        Usage {
            input_tokens: (total.max(input + output) - output - read - written).max(0.0),
            cache_creation_input_tokens: written,
            cache_read_input_tokens: read,
            output_tokens: output,
        }
    });
    Spend { usage, usd: None }
}
