//! Generates `types/generated.d.ts` and `ui/generated.d.ts` from the Rust types that JavaScript sees.

use std::path::Path;

use sandcastle_cli::api_types as api;
use sandcastle_core::events::{self, history};
use sandcastle_core::workflow::{self, checkpoint, dialogue, engine};
use sandcastle_core::{agent, backlog, error, git, process, run};
use ts_rs::{Config, TS};

const HEADER: &str =
    "// Generated from Rust by src/typescript.rs. Run `npm run types` to update.\n";

fn public_types() -> String {
    [
        HEADER.into(),
        "import type { Json } from \"./workflow.js\";\n".into(),
        interface::<agent::Usage>(),
        interface::<agent::ContextWindow>(),
        interface::<agent::meter::Spend>(),
        interface::<run::agent::IterationResult>(),
        alias::<events::Commit>(),
        interface::<events::Target>(),
        interface::<events::RunInfo>(),
        interface::<events::AgentWork>(),
        interface::<events::RunEnd>(),
        alias::<events::Delivery>(),
        alias::<events::Level>(),
        alias::<events::RetryReason>(),
        alias::<events::StreamEvent>(),
        interface::<events::PullRequestLink>(),
        interface::<events::Refusal>(),
        alias::<events::RunEvent>(),
        interface::<run::RunResult>(),
        interface::<run::InteractiveResult>(),
        interface::<run::HandleInfo>(),
        interface::<process::Output>(),
        interface::<run::PartialResult>(),
        alias::<error::FailureReason>(),
        alias::<error::BudgetUnit>(),
        alias::<error::ErrorKind>(),
        alias::<backlog::TaskOutcome>(),
        interface::<backlog::TaskResult>(),
        interface::<backlog::BacklogResult>(),
        alias::<workflow::ErrorCode>(),
        alias::<checkpoint::TaskStatus>(),
        alias::<checkpoint::GateKind>(),
        alias::<checkpoint::GateAction>(),
        interface::<checkpoint::TaskRecord>(),
        interface::<checkpoint::InteractionRecord>(),
        interface::<checkpoint::InputRequest>(),
        interface::<checkpoint::PauseRequest>(),
        interface::<checkpoint::AnswerRecord>(),
        interface::<checkpoint::DecisionRecord>(),
        interface::<checkpoint::TokenCounts>(),
        interface::<checkpoint::WorkflowUsage>(),
        alias::<engine::WorkflowEventKind>(),
        interface::<engine::WorkflowEvent>(),
        interface::<dialogue::DialogueResult>(),
    ]
    .join("\n")
}

fn dashboard_types() -> String {
    let shared = "AgentErrorReason, AgentWork, BacklogTaskOutcome, Commit, EgressRefusal, IterationUsage, PullRequestLink, RunEvent, RunTarget";
    [
        HEADER.into(),
        format!("import type {{ {shared} }} from \"../types/generated.js\";\n"),
        alias::<history::Outcome>(),
        alias::<events::Phase>(),
        alias::<history::EventPage>(),
        alias::<git::CommitInfo>(),
        alias::<git::FileChange>(),
        alias::<workflow::RequestSummary>(),
        alias::<api::Step>(),
        alias::<api::RescuedBranch>(),
        alias::<api::TaskReport>(),
        alias::<api::Totals>(),
        alias::<api::RunReport>(),
        alias::<api::PhaseSpan>(),
        alias::<api::CheckResult>(),
        alias::<api::RunDetail>(),
        alias::<api::Overview>(),
    ]
    .join("\n")
}

/// Counts reach JavaScript as numbers, never as `bigint`.
fn config() -> Config {
    Config::new().with_large_int("number")
}

/// A struct, as an interface whose fields are readonly.
fn interface<T: TS>() -> String {
    let (docs, config) = (T::docs().unwrap_or_default(), config());
    let (name, fields) = (T::ident(&config), T::inline(&config));
    format!("{docs}export interface {name} extends Readonly<{fields}> {{}}\n")
}

fn alias<T: TS>() -> String {
    format!("{}export {}\n", T::docs().unwrap_or_default(), T::decl(&config()))
}

/// The text without what Biome changes when it formats the file.
fn unformatted(text: &str) -> String {
    text.chars().filter(|c| !c.is_whitespace() && !r#",;|()""#.contains(*c)).collect()
}

#[test]
fn the_generated_types_are_current() {
    for (name, types) in [("types", public_types()), ("ui", dashboard_types())] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name).join("generated.d.ts");
        if std::env::var_os("UPDATE_TYPES").is_some() {
            std::fs::write(&path, &types).unwrap();
        }
        let is_current =
            unformatted(&std::fs::read_to_string(&path).unwrap()) == unformatted(&types);
        assert!(is_current, "{name}/generated.d.ts is stale: run `npm run types`");
    }
}
