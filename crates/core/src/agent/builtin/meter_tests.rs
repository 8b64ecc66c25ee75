//! Tests of the meters, on the real CLIs' lines cut down to the fields that matter.

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::claude::ClaudeCode;
use super::codex::Codex;
use super::copilot::Copilot;
use super::cursor::Cursor;
use super::opencode::OpenCode;
use super::parse::usage;
use super::pi::Pi;
use crate::agent::AgentCli;
use crate::agent::failure::FailureCause;
use crate::agent::json::{Json, object};
use crate::agent::meter::{Meter, Spend};
use crate::error::FailureReason;
use crate::testing::seeded;

const RESET: i64 = 1_798_215_707;

fn metered<C: AgentCli + Default>(lines: &[Value]) -> Box<dyn Meter> {
    let mut meter = C::default().meter();
    lines.iter().for_each(|line| meter.read(&object(&line.to_string())));
    meter
}

fn jsonl(entries: &[Value]) -> String {
    entries.iter().map(|entry| format!("{entry}\n")).collect()
}

fn spend(counts: [u32; 4], usd: Option<f64>) -> Spend {
    Spend { usage: usage(counts.map(|count| Json::from(u64::from(count))).each_ref()), usd }
}

fn limited() -> Option<FailureCause> {
    Some(FailureCause {
        reason: FailureReason::UsageLimit,
        resets_at: Timestamp::from_second(RESET).ok(),
    })
}

fn claude_block(id: &str) -> Value {
    let usage = json!({ "input_tokens": 10, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 30, "output_tokens": 1 });
    json!({ "type": "assistant", "message": { "id": id, "usage": usage } })
}

fn claude_model(calls: u32, basis: &str) -> Value {
    json!({
        "inputTokens": 10 * calls, "cacheCreationInputTokens": 20 * calls, "cacheReadInputTokens": 30 * calls,
        "outputTokens": 7 * calls, "costUSD": f64::from(calls) / 4.0, "costBasis": basis,
    })
}

#[test]
fn claude_counts_a_message_once_and_leaves_out_a_resumed_sessions_past() {
    let result = |recent: Value| json!({ "type": "result", "modelUsage": { "a": claude_model(9, "list") }, "model_usage_since_last_result": recent });
    let lines = [
        claude_block("1"),
        claude_block("subagent"),
        claude_block("1"),
        result(json!({ "a": claude_model(2, "list"), "side": claude_model(1, "list") })),
        result(json!({})),
        claude_block("2"),
    ];
    assert_eq!(metered::<ClaudeCode>(&lines[..3]).reading().spent, spend([20, 40, 60, 2], None));
    assert_eq!(
        metered::<ClaudeCode>(&lines[..5]).reading().spent,
        spend([30, 60, 90, 21], Some(0.75))
    );
    assert_eq!(metered::<ClaudeCode>(&lines).reading().spent, spend([40, 80, 120, 22], Some(0.75)));
}

#[test]
fn an_older_claudes_totals_replace_each_other() {
    let result =
        |calls| json!({ "type": "result", "modelUsage": { "a": claude_model(calls, "list") } });
    assert_eq!(
        metered::<ClaudeCode>(&[result(1), result(2)]).reading().spent,
        spend([20, 40, 60, 14], Some(0.5))
    );
}

#[test]
fn a_model_without_a_price_has_no_cost() {
    let models = json!({ "mine": claude_model(1, "unknown"), "side": claude_model(1, "list") });
    let claude = metered::<ClaudeCode>(&[json!({ "type": "result", "modelUsage": models })]);
    assert_eq!(claude.reading().spent, spend([20, 40, 60, 14], None));

    let end = |input, usd| json!({ "type": "message_end", "message": { "role": "assistant", "usage": { "input": input, "cost": { "total": usd } } } });
    assert_eq!(metered::<Pi>(&[end(5, 0.0)]).reading().spent, spend([5, 0, 0, 0], None));
    // A refused call costs nothing.
    assert_eq!(
        metered::<Pi>(&[end(0, 0.0), end(5, 0.5)]).reading().spent,
        spend([5, 0, 0, 0], Some(0.5))
    );
}

#[test]
fn claude_reports_a_failure_unless_it_recovered() {
    let cause = |status, error, is_error| {
        metered::<ClaudeCode>(&[
            json!({ "type": "rate_limit_event", "rate_limit_info": { "status": status, "resetsAt": RESET } }),
            json!({ "type": "assistant", "error": error, "parent_tool_use_id": null }),
            json!({ "type": "assistant", "error": "server_error", "parent_tool_use_id": "t" }),
            json!({ "type": "result", "is_error": is_error, "result": "No." }),
        ])
        .reading().failure
    };
    let only = |reason| Some(FailureCause { reason, resets_at: None });
    assert_eq!(cause("rejected", "rate_limit", true), limited());
    assert_eq!(cause("allowed", "rate_limit", true), only(FailureReason::UsageLimit));
    assert_eq!(cause("rejected", "billing_error", true), only(FailureReason::Other));
    assert_eq!(cause("rejected", "authentication_failed", true), only(FailureReason::Auth));
    assert_eq!(cause("rejected", "rate_limit", false), None);
}

#[test]
fn codex_takes_its_own_turn_and_the_full_windows_end_from_the_session() {
    let counts = |calls: u32| json!({ "input_tokens": 60 * calls, "cached_input_tokens": 30 * calls, "cache_write_input_tokens": 20 * calls, "output_tokens": 7 * calls });
    let window = |used, at| json!({ "used_percent": used, "resets_at": at });
    let session = jsonl(&[
        json!({ "payload": { "turn_token_usage": counts(8) } }),
        json!({ "payload": { "type": "task_started" } }),
        json!({ "payload": { "turn_token_usage": counts(1) } }),
        json!({ "payload": { "rate_limits": { "primary": window(100, RESET), "secondary": window(40, RESET + 9) } } }),
        json!({ "payload": { "error": { "codex_error_info": "usage_limit_exceeded" } } }),
    ]);
    let mut codex = metered::<Codex>(&[]);
    codex.read_session(&session);
    assert_eq!((codex.reading().spent, codex.reading().failure), (Spend::default(), None));

    codex = metered::<Codex>(&[
        json!({ "type": "turn.started" }),
        json!({ "type": "turn.completed", "usage": counts(9) }),
    ]);
    assert_eq!(codex.reading().spent, spend([90, 180, 270, 63], None));
    codex.read_session(&session);
    assert_eq!(
        (codex.reading().spent, codex.reading().failure),
        (spend([10, 20, 30, 7], None), limited())
    );
}

#[test]
fn copilot_counts_the_calls_since_it_resumed() {
    let usage = json!({ "inputTokens": 60, "cacheWriteTokens": 20, "cacheReadTokens": 30, "outputTokens": 7, "cost": 1 });
    let call = json!({ "type": "session.usage_record", "data": { "usage": usage } });
    let mut copilot = metered::<Copilot>(&[json!({ "type": "user.message" })]);
    copilot.read_session(&jsonl(&[
        call.clone(),
        json!({ "type": "session.resume" }),
        call.clone(),
        call,
    ]));
    assert_eq!(copilot.reading().spent, spend([20, 40, 60, 14], None));
}

#[test]
fn opencode_counts_reasoning_once() {
    let step = |total| json!({ "type": "step_finish", "part": { "cost": 0.5, "tokens": { "total": total, "input": 10, "output": 7, "reasoning": 3, "cache": { "write": 20, "read": 30 } } } });
    assert_eq!(
        metered::<OpenCode>(&[step(70), step(67)]).reading().spent,
        spend([20, 40, 60, 17], Some(1.0))
    );
}

#[test]
fn a_status_gives_the_reason_where_the_message_does_not() {
    let opencode = |data| {
        metered::<OpenCode>(&[
            json!({ "type": "error", "error": { "name": "APIError", "data": data } }),
        ])
        .reading()
        .failure
        .unwrap()
    };
    let before = Timestamp::now() + SignedDuration::from_secs(90);
    let cause = opencode(json!({ "statusCode": 429, "responseHeaders": { "retry-after": "90" } }));
    assert_eq!(cause.reason, FailureReason::UsageLimit);
    assert!(
        (before..=Timestamp::now() + SignedDuration::from_secs(90))
            .contains(&cause.resets_at.unwrap())
    );
    let no_credit =
        opencode(json!({ "statusCode": 429, "responseBody": r#"{"code":"insufficient_quota"}"# }));
    assert_eq!(no_credit.reason, FailureReason::Other);

    let copilot = metered::<Copilot>(&[
        json!({ "type": "session.error", "data": { "errorType": "query", "statusCode": 529 } }),
    ]);
    assert_eq!(copilot.reading().failure.unwrap().reason, FailureReason::Overloaded);
}

#[test]
fn pi_counts_a_compaction_unless_it_was_aborted() {
    let usage = json!({ "input": 10, "cacheWrite": 20, "cacheRead": 30, "output": 7, "cost": { "total": 0.5 } });
    let pi = metered::<Pi>(&[
        json!({ "type": "compaction_end", "result": { "usage": usage } }),
        json!({ "type": "compaction_end", "aborted": true }),
    ]);
    assert_eq!(pi.reading().spent, spend([10, 20, 30, 7], Some(0.5)));
}

#[test]
fn cursor_counts_in_its_result() {
    let usage = json!({ "inputTokens": 10, "cacheWriteTokens": 20, "cacheReadTokens": 30, "outputTokens": 7 });
    let cursor = metered::<Cursor>(&[json!({ "type": "result", "usage": usage })]);
    assert_eq!(cursor.reading().spent, spend([10, 20, 30, 7], None));
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn malformed_counts_never_refund_a_budget(
        kind in r"assistant|result|turn\.completed|message_end|step_finish",
        odd in r#"null|-5|"7"|\[1\]|\{\}"#,
        depth in 0..3_usize,
    ) {
        let keys = "message part usage tokens modelUsage input input_tokens inputTokens cost total";
        let wrap = |inner: Value, _| keys.split(' ').map(|key| (key, inner.clone())).collect();
        let mut line: Value = (0..=depth).fold(serde_json::from_str(&odd).unwrap(), wrap);
        line["type"] = json!(kind);
        let lines = [line];
        let meters = [metered::<ClaudeCode>(&lines), metered::<Codex>(&lines), metered::<Cursor>(&lines), metered::<OpenCode>(&lines), metered::<Pi>(&lines)];
        for spent in meters.map(|meter| meter.reading().spent) {
            prop_assert_eq!((spent.tokens().unwrap_or(0.0), spent.usd), (0.0, None));
        }
    }
}
