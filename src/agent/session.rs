//! Moving an agent's sessions between a sandbox and the host.

use std::fs::{self, OpenOptions};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Error, Result};
use crate::process::{Host, os, shell};
use crate::report::Console;
use crate::sandbox::{self, Exec, Sandbox, mounts};

#[async_trait]
pub trait SessionStore: Send + Sync {
    async fn capture(&self, transfer: &Transfer<'_>) -> Result<()>;
    async fn resume(&self, transfer: &Transfer<'_>) -> Result<()>;
    async fn path(&self, host: &Host, cwd: &Path, id: &str) -> Result<Option<PathBuf>>;
    /// Looks under every working directory.
    async fn find(&self, host: &Host, id: &str) -> Result<Lookup>;

    async fn exists(&self, host: &Host, cwd: &Path, id: &str) -> Result<bool> {
        Ok(self.path(host, cwd, id).await?.is_some_and(|path| path.is_file()))
    }

    async fn read(&self, host: &Host, cwd: &Path, id: &str) -> Result<Option<String>> {
        match self.path(host, cwd, id).await?.filter(|path| path.is_file()) {
            Some(path) => read_text(&path).await.map(Some),
            None => Ok(None),
        }
    }
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lookup {
    pub path: Option<PathBuf>,
    pub searched_root: PathBuf,
}

/// One session on its way into or out of a sandbox.
pub struct Transfer<'a> {
    pub host: &'a Host,
    pub console: &'a dyn Console,
    pub sandbox: &'a Arc<dyn Sandbox>,
    pub host_cwd: &'a Path,
    pub sandbox_cwd: &'a str,
    pub id: &'a str,
    pub cancel: &'a Cancel,
}

impl Transfer<'_> {
    /// The sandbox chose the id, and it is about to become part of a path on the host.
    pub fn check_id(&self) -> Result<()> {
        if is_file_name(self.id) {
            Ok(())
        } else {
            Err(Error::plain(format!("{:?} is not a usable session id", self.id)))
        }
    }

    pub fn sandbox_home(&self) -> &str {
        self.sandbox.info().home.as_deref().unwrap_or(sandbox::HOME)
    }

    pub async fn run(&self, command: String) -> Result<String> {
        self.sandbox.exec(Exec::new(command), self.cancel).await?.checked()
    }

    pub async fn download(&self, from: &str) -> Result<String> {
        let staging = self.staging()?;
        let file = staging.path().join("session");
        self.sandbox.copy_file_out(from, &file, self.cancel).await?;
        blocking(move || {
            let mut bytes = Vec::new();
            let opened = os::open_regular(OpenOptions::new().read(true), &file);
            opened.and_then(|mut opened| opened.read_to_end(&mut bytes)).at("read", &file)?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        })
        .await
    }

    pub async fn upload(&self, text: String, to: &str) -> Result<()> {
        let staging = self.staging()?;
        let file = staging.path().join("session");
        tokio::fs::write(&file, text).await.at("write", &file)?;
        // Some providers keep the owner, and the folder already hides it from other users.
        os::set_mode(&file, 0o666).at("write", &file)?;
        self.run(format!("mkdir -p {}", shell::quote(&mounts::join(to, "..")))).await?;
        self.sandbox.copy_file_in(&file, to, self.cancel).await
    }

    fn staging(&self) -> Result<tempfile::TempDir> {
        let parent = self.host.resolve(self.host.var("TMPDIR").unwrap_or("/tmp"));
        let staging = tempfile::Builder::new().prefix("sandcastle-session-").tempdir_in(&parent);
        let staging = staging.at("write in", &parent)?;
        os::set_mode(staging.path(), 0o700).at("write in", &parent)?;
        Ok(staging)
    }
}

pub fn is_file_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\\', '\0'])
}

pub async fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&tokio::fs::read(path).await.at("read", path)?).into_owned())
}

/// Replaces `path` all at once, so that a crash can't cut an earlier session short.
pub async fn store(path: PathBuf, text: String) -> Result<()> {
    blocking(move || {
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder).at("create", folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder).at("write in", folder)?;
        draft.write_all(text.as_bytes()).at("write", &path)?;
        draft.persist(&path).map(drop).map_err(|error| error.error).at("write", &path)
    })
    .await
}

/// Changes `cwd`, and a `session_meta` line's `payload.cwd`, where it is exactly `from`.
/// Every other byte stays as it was.
pub fn rewrite_cwd(jsonl: &str, from: &str, to: &str) -> String {
    #[derive(Default, Deserialize)]
    struct Fields<'a> {
        #[serde(borrow, rename = "type")]
        kind: Option<&'a RawValue>,
        cwd: Option<&'a RawValue>,
        payload: Option<&'a RawValue>,
    }
    fn fields(json: &str) -> Fields<'_> {
        let object = Some(json).filter(|json| json.trim_start().starts_with('{'));
        object.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
    let is = |raw: &RawValue, text: &str| {
        serde_json::from_str::<String>(raw.get()).is_ok_and(|value| value == text)
    };

    let (mut out, mut copied) = (String::with_capacity(jsonl.len()), 0);
    for Fields { kind, cwd, payload } in jsonl.lines().map(fields) {
        let payload = payload.filter(|_| kind.is_some_and(|kind| is(kind, "session_meta")));
        let values = [cwd, payload.and_then(|payload| fields(payload.get()).cwd)];
        let mut values: Vec<_> =
            values.into_iter().flatten().filter(|raw| is(raw, from)).map(RawValue::get).collect();
        values.sort_by_key(|value| value.as_ptr());
        for value in values {
            // A raw value is a slice of the text that it was read from.
            let start = value.as_ptr().addr() - jsonl.as_ptr().addr();
            out += &jsonl[copied..start];
            out += &serde_json::Value::from(to).to_string();
            copied = start + value.len();
        }
    }
    out + &jsonl[copied..]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn only_the_cwd_changes(from in "/[a\"\\\\é]{1,6}", to in "/[b\"\\\\$]{1,6}") {
            let session = |cwd: &str| {
                let (cwd, old) = (json!(cwd), json!(from));
                format!(
                    "{{ \"n\": 1.0e2, \"cwd\" : {cwd}, \"text\": {old}, \"cut\": \"\\ud83c\" }}\r\n\n\
                     {{\"payload\":{{\"cwd\":{cwd}}},\"type\":\"session_meta\",\"cwd\":{cwd}}}\n\
                     {{\"type\":\"other\",\"payload\":{{\"cwd\":{old}}}}}\n[1,{old},2]\n{{\"cwd\":{old}"
                )
            };
            prop_assert_eq!(rewrite_cwd(&session(&from), &from, &to), session(&to));
        }
    }
}
