//! Tests that apply to every built-in agent.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::agent::catalog::AGENTS;
use crate::testing::{seeded, sh};

/// Every agent, with `text` as the model and as an extra argument.
fn all(text: &str) -> [Box<dyn AgentCli>; 6] {
    let common = || CommonOptions { model: text.into(), extra_args: vec![text.into()] };
    [
        Box::new(claude::ClaudeCode { common: common(), ..Default::default() }),
        Box::new(codex::Codex { common: common(), ..Default::default() }),
        Box::new(pi::Pi { common: common(), ..Default::default() }),
        Box::new(cursor::Cursor { common: common() }),
        Box::new(opencode::OpenCode { common: common(), ..Default::default() }),
        Box::new(copilot::Copilot { common: common(), ..Default::default() }),
    ]
}

#[tokio::test]
async fn each_listed_agent_starts_its_own_program_on_the_model() {
    for entry in &AGENTS {
        let agent = agent(entry.name, "m-1".into()).unwrap();
        let argv = match agent.as_acp() {
            Some(acp) => acp.command.split(' ').map(Into::into).collect(),
            None => agent.driver.interactive_args(&AgentRequest::default()).await.unwrap(),
        };
        assert_eq!([&agent.name, &argv[0]], [entry.name, entry.program]);
        assert!(argv.contains(&"m-1".into()), "{argv:?}");
    }
}

const LINE_TYPES: &str = "system|assistant|result|thread\\.started|item\\.completed|item\\.started\
    |error|turn\\.completed|session|message_update|message_end|tool_execution_start|agent_end\
    |tool_call|step_start|text|tool_use|step_finish|assistant\\.message_delta|assistant\\.message\
    |tool\\.execution_start|session\\.usage_checkpoint|session\\.error";

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn a_users_text_reaches_the_cli_as_it_is(text in r#"-?x[ '"$`\\\n;*é#()]{1,8}"#) {
        let request = AgentRequest { prompt: text.clone(), resume_session: Some(text.clone()), ..AgentRequest::default() };
        for cli in all(&text) {
            let PrintCommand { command, stdin } = cli.print_command(&request).unwrap();
            let printed = sh(&format!("printf '%s\\0' {command}")) + &stdin.unwrap_or_default();
            let copies = printed.split('\0').filter(|arg| arg.trim_start_matches("--resume=") == text);
            prop_assert_eq!(copies.count(), 4, "{}", command);
        }
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn fields_of_the_wrong_type_give_no_event(kind in LINE_TYPES, odd in r"null|true|\[1\]|\{\}", nested: bool) {
        let fields = |value: &Value| -> Value {
            let keys = "id session_id thread_id sessionID sessionId item part data message messages \
                error usage text content result toolName tool_call tokens input deltaContent";
            keys.split(' ').map(|key| (key, value.clone())).collect()
        };
        let odd: Value = serde_json::from_str(&odd).unwrap();
        let mut line = fields(&if nested { fields(&odd) } else { odd });
        line["type"] = json!(kind);
        let line = line.to_string();
        for cli in all("") {
            prop_assert_eq!(cli.parse_line(&line), []);
            prop_assert_eq!((cli.session_usage(&line), cli.session_context_window(&line)), (None, None));
        }
    }
}
