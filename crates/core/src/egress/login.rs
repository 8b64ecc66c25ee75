//! The user's own subscription login to Claude Code or Codex, read from that CLI's file.
//!
//! It is read again for each request, and never renewed here: that would void the CLI's own copy.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::process::Host;
use crate::secrets;

/// The start of the year 2100, in seconds. Codex would try to renew a token that expires soon.
const FAR_FUTURE: i64 = 4_102_444_800;

pub struct Login {
    file: PathBuf,
    pub is_codex: bool,
}

impl Login {
    pub fn of(agent: &str, host: &Host) -> Result<Self> {
        let (variable, folder, name) = match agent {
            "claude-code" => ("CLAUDE_CONFIG_DIR", ".claude", ".credentials.json"),
            "codex" => ("CODEX_HOME", ".codex", "auth.json"),
            _ => {
                return Err(Error::plain(format!(
                    "egress.login is for claudeCode() and codex(), not {agent}"
                )));
            }
        };
        let folder =
            host.var(variable).map_or_else(|| host.home().join(folder), |it| host.resolve(it));
        Ok(Self { file: folder.join(name), is_codex: agent == "codex" })
    }

    async fn read(&self) -> Value {
        serde_json::from_slice(&tokio::fs::read(&self.file).await.unwrap_or_default())
            .unwrap_or_default()
    }

    /// The access token, if it has not expired.
    pub async fn token(&self) -> Result<String> {
        let (file, now) = (self.read().await, Timestamp::now());
        let (token, expiry, fix) = if self.is_codex {
            let token = file["tokens"]["access_token"].as_str();
            (
                token,
                claims(token)["exp"].as_i64(),
                "Run `codex login`, with its credentials stored in a file.",
            )
        } else {
            let login = &file["claudeAiOauth"];
            let fix = "Start `claude` to log in, or set CLAUDE_CODE_OAUTH_TOKEN from `claude setup-token`.";
            (login["accessToken"].as_str(), login["expiresAt"].as_i64().map(|ms| ms / 1000), fix)
        };
        let problem = match token.filter(|it| !it.is_empty()) {
            Some(token) if expiry.is_none_or(|at| at > now.as_second()) => {
                secrets::register(&[("LOGIN_TOKEN".into(), token.into())].into());
                return Ok(token.into());
            }
            Some(_) => "has expired",
            None => "is missing",
        };
        Err(Error::plain(format!("The login in {} {problem}. {fix}", self.file.display())))
    }

    /// Codex's `auth.json` for a sandbox. It keeps the account's id, which the server is asked for.
    pub async fn codex_file(&self, stand_in: &str) -> String {
        const AUTH: &str = "https://api.openai.com/auth";
        let tokens = &self.read().await["tokens"];
        let (account, real) = (&tokens["account_id"], claims(tokens["id_token"].as_str()));
        let auth = json!({ "chatgpt_account_id": account, "chatgpt_plan_type": real[AUTH]["chatgpt_plan_type"] });
        let [header, claims] = [json!({ "alg": "none" }), json!({ "exp": FAR_FUTURE, AUTH: auth })]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        let id_token = format!("{header}.{claims}.none");
        let tokens = json!({ "id_token": id_token, "access_token": stand_in, "refresh_token": "none", "account_id": account });
        json!({ "tokens": tokens, "last_refresh": Timestamp::from_second(FAR_FUTURE).ok() })
            .to_string()
    }
}

/// A JSON Web Token's claims, unverified, or null.
fn claims(token: Option<&str>) -> Value {
    let json = token.and_then(|it| BASE64_URL_SAFE_NO_PAD.decode(it.split('.').nth(1)?).ok());
    serde_json::from_slice(&json.unwrap_or_default()).unwrap_or_default()
}
