//! Tests of failure classification, mostly on real messages.

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

fn now() -> Timestamp {
    "2026-12-25T14:00:00Z".parse().unwrap()
}

/// What the CLIs printed when a scripted model refused them.
#[rustfmt::skip]
const RECORDED: &[(FailureReason, &str)] = &[
    // Claude Code
    (UsageLimit, "API Error: Request rejected (429) · This request would exceed your organization's rate limit of 30,000 input tokens per minute."),
    (UsageLimit, "You've hit your 5-hour limit · resets 1:21am (Asia/Tokyo)"),
    (Other, "Credit balance is too low"),
    (Overloaded, "API Error: 529 Overloaded. This is a server-side issue, usually temporary — try again in a moment."),
    (Overloaded, "API Error: 500 Internal server error. This is a server-side issue, usually temporary — try again in a moment."),
    (Overloaded, "API Error: Connection dropped (ECONNRESET). Check the gateway set in ANTHROPIC_BASE_URL, then try again."),
    (Auth, "Invalid API key · Fix external API key"),
    (Auth, "Not logged in · Please run /login"),
    (Other, "API Error: 400 scripted refusal"),
    // Codex
    (UsageLimit, "exceeded retry limit, last status: 429 Too Many Requests"),
    (UsageLimit, "You’ve hit your usage limit. Upgrade to Pro (https://chatgpt.com/explore/pro), visit https://chatgpt.com/settings/usage to purchase more credits or try again at Dec 26th, 2026 1:21 AM."),
    (Other, "Quota exceeded. Check your plan and billing details."),
    (Overloaded, "Selected model is at capacity. Please try a different model."),
    (Overloaded, "We’re currently experiencing high demand, which may cause temporary errors."),
    (Overloaded, "stream disconnected before completion: error sending request"),
    (Auth, "unexpected status 401 Unauthorized: Incorrect API key provided: dummy., url: http://127.0.0.1:39427/v1/responses"),
    (Auth, "Missing environment variable: `OPENAI_API_KEY`."),
    // pi
    (UsageLimit, r#"429 {"type":"error","error":{"type":"rate_limit_error","message":"This request would exceed your account's rate limit. Please try again later."}}"#),
    (Overloaded, r#"529 {"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}"#),
    (Overloaded, "Connection error."),
    (Auth, r#"401 {"type":"error","error":{"type":"authentication_error","message":"invalid x-api-key"}}"#),
    (Auth, "No API key found for anthropic.\n\nUse /login to log into a provider via OAuth or API key."),
    // OpenCode
    (UsageLimit, "This request would exceed your organization's rate limit of 30,000 input tokens per minute."),
    (Overloaded, "Overloaded"),
    (Auth, "invalid x-api-key"),
    // Copilot
    (UsageLimit, "429 This request would exceed your account's rate limit. Please try again later."),
    (Overloaded, "Failed to get response from the AI model; retried 5 times (total retry wait time: 5.00 seconds) Last error: 529 Overloaded"),
    (Auth, "Authentication failed with provider at http://127.0.0.1:39189 (HTTP 401).\n  Check your COPILOT_PROVIDER_API_KEY."),
    (Other, "400 Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing to upgrade or purchase credits."),
];

/// From the CLIs' own text and their users' reports, and as API clients put it for custom agents.
#[rustfmt::skip]
const REPORTED: &[(FailureReason, &str)] = &[
    (Other, "Your workspace is out of credits. Add credits to continue."),
    (Other, "You hit your spend cap set in your workspace. Increase your spend cap to continue."),
    (UsageLimit, "You have hit your ChatGPT usage limit (plus plan). Try again in ~125 min."),
    (UsageLimit, "You've reached your weekly rate limit. Please wait for your limit to reset in 2 hours."),
    (UsageLimit, "Error: You've hit your usage limit\n  fallbackModel: \n  spendLimitHit: false"),
    (Auth, "Error: Authentication required. Please run 'agent login' first, or set CURSOR_API_KEY environment variable."),
    (UsageLimit, "\x1b[31mRateLimitError: 429 slow down\x1b[0m\n    at makeRequest (client.js:401:12)"),
    (Other, "Error code: 429 - {'error': {'type': 'insufficient_quota'}}"),
    (UsageLimit, "429 Check your plan and billing details. Please retry in 33.5s."),
    (Overloaded, "HTTP/1.1 503"),
];

#[test]
fn a_message_means_the_same_as_an_error_and_on_stderr() {
    for (reason, message) in RECORDED.iter().chain(REPORTED) {
        let found = [classify(message, "", now()), classify("", message, now())];
        assert_eq!(found.map(|cause| cause.reason), [*reason; 2], "{message}");
    }
}

#[test]
fn the_agents_error_outranks_stderr_and_the_last_line_wins() {
    assert_eq!(classify("Prompt is too long", "Error: 429", now()).reason, Other);
    assert_eq!(classify("Overloaded", "Error: 401", now()).reason, Overloaded);
    assert_eq!(classify("", "Error: 529\nError: 401", now()).reason, Auth);
    assert_eq!(classify("", "1 failed\nAPI Error: 529", now()).reason, Overloaded);
}

#[test]
fn a_mention_is_not_a_failure() {
    for text in [
        "AssertionError: expected 429 to equal 200",
        "Expected status 200 but got 429 Too Many Requests",
        "FAIL login.js\n  Request failed with status code 401\nTests: 1 failed, 429 passed",
        "not ok 3 - answers HTTP 401 without a token",
        "Error: 429 Too Many Requests\n    at limiter.test.ts:9:1",
        "TypeError: x is undefined\n    at main (agent.js:429:401)",
        "429 passing\n401 failing",
        "wrote 503 files to the rate limiter's folder",
        "The method is overloaded",
        "Error: 429, retrying in 2s\nSegmentation fault",
        "MCP server github: HTTP 401",
        "npm error 429 Too Many Requests",
        "fatal: Authentication failed for 'https://example.invalid/'",
    ] {
        assert_eq!(
            [classify(text, "", now()), classify("", text, now())],
            [FailureCause::default(); 2],
            "{text}"
        );
    }
}

#[test]
fn a_reset_is_read_only_where_it_is_certain() {
    for (message, expected) in [
        ("Claude AI usage limit reached|1798215707", Some("2026-12-25T16:21:47Z")),
        (r#"{"resets_at": 1798215707}"#, Some("2026-12-25T16:21:47Z")),
        ("resets 1:21am (Asia/Tokyo)", Some("2026-12-25T16:21:00Z")),
        ("resets 12pm (UTC)", Some("2026-12-26T12:00:00Z")),
        ("resets 1:59pm (UTC)", Some("2026-12-25T13:59:00Z")),
        ("resets Jan 2, 9am (America/New_York)", Some("2027-01-02T14:00:00Z")),
        ("resets Apr 2 at 9am (America/New_York)", Some("2027-04-02T13:00:00Z")),
        ("try again at Dec 26th, 2026 1:21 AM UTC", Some("2026-12-26T01:21:00Z")),
        ("You will regain access on 2027-01-01 at 00:00 UTC.", Some("2027-01-01T00:00:00Z")),
        ("resets at 2026-12-25T18:00:05+01:00", Some("2026-12-25T17:00:05Z")),
        ("try again in 1 day, 2 hours and 5 minutes.", Some("2026-12-26T16:05:00Z")),
        ("Please try again in 1m30.5s.", Some("2026-12-25T14:01:30.5Z")),
        ("Please try again in 250ms.", Some("2026-12-25T14:00:00.25Z")),
        ("Try again in ~125 min.", Some("2026-12-25T16:05:00Z")),
        ("to reset in under a minute or switch", Some("2026-12-25T14:01:00Z")),
        ("Retry-After: 90", Some("2026-12-25T14:01:30Z")),
        ("try again at Dec 26th, 2026 1:21 AM.", None),
        ("resets 3pm", None),
        ("resets 3pm (Mars/Olympus)", None),
        ("try again in a moment", None),
        ("try again in 2 months", None),
        ("try again in 99999999999999999999 days", None),
    ] {
        let expected = expected.map(|time| time.parse().unwrap());
        let cause = classify(&format!("429 {message}"), "", now());
        assert_eq!(cause, FailureCause { reason: UsageLimit, resets_at: expected }, "{message}");
    }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn a_time_of_day_is_the_next_such_time(ahead in 0..23 * 60_i64, offset in -9..=9_i64) {
        let time = now() + SignedDuration::from_mins(ahead);
        let shown = (time - SignedDuration::from_hours(offset)).strftime("%-I:%M%P");
        let message = format!("resets {shown} (Etc/GMT{offset:+})");
        prop_assert_eq!(reset_time(&message, now()), Some(time));
    }

    #[test]
    fn a_reset_is_near_or_absent(message in r"((resets |try again in |Retry-After: )([0-9.]{1,22}|Feb 30, |é|:| |pm|h| \(UTC\)){1,5}){1,2}") {
        let near = |time: Timestamp| time.duration_since(now()).abs().as_hours() <= 366 * 24;
        prop_assert!(reset_time(&message, now()).is_none_or(near));
    }
}
