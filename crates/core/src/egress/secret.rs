//! Stand-ins: putting the real value in a request's headers, and taking it out of the reply.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bstr::ByteSlice;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};

use super::address::HostPattern;
use super::login::Login;

/// A shorter value would be found in text that has nothing to do with it.
pub const MIN_LENGTH: usize = 8;

/// Programs tell kinds of key apart by these.
const PREFIXES: [&str; 8] =
    ["sk-ant-oat01-", "sk-ant-api03-", "sk-proj-", "sk-", "github_pat_", "ghp_", "gho_", "ghs_"];

#[derive(Clone)]
pub struct Secret {
    pub variable: String,
    pub stand_in: String,
    /// As it was at first, if there is a `login` to read it from again.
    pub value: String,
    pub login: Option<Arc<Login>>,
    pub hosts: Vec<HostPattern>,
}

impl Secret {
    pub fn new(variable: &str, value: &str) -> Self {
        let prefix = PREFIXES.into_iter().find(|it| value.starts_with(it)).unwrap_or_default();
        let stand_in = format!("{prefix}sandcastle{}", uuid::Uuid::new_v4().simple());
        Self {
            variable: variable.into(),
            stand_in,
            value: value.into(),
            login: None,
            hosts: Vec::new(),
        }
    }
}

/// A server may store any other header, or repeat it in a form that can't be concealed.
fn is_credential(name: &HeaderName) -> bool {
    ["auth", "key", "token", "secret", "cookie"].iter().any(|word| name.as_str().contains(word))
}

/// Pairs of a stand-in and its real value, for one request.
#[derive(Default)]
pub struct Swaps(Vec<(String, String)>);

impl Swaps {
    pub fn add(&mut self, stand_in: &str, value: String) {
        self.0.push((stand_in.into(), value));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Puts real values in `headers`. Returns whether any had a stand-in.
    pub fn reveal(&mut self, headers: &mut HeaderMap) -> bool {
        let mut has_revealed = false;
        for (_, header) in headers.iter_mut().filter(|(name, _)| is_credential(name)) {
            let Ok(text) = header.to_str() else { continue };
            self.add_basic_login(text);
            let real = self
                .0
                .iter()
                .fold(text.to_owned(), |text, (stand_in, value)| text.replace(stand_in, value));
            if let Some(real) = HeaderValue::from_str(&real).ok().filter(|real| real != text) {
                (*header, has_revealed) = (real, true);
            }
        }
        has_revealed
    }

    /// Git sends a token as the password of a Basic login, which is in base64.
    fn add_basic_login(&mut self, header: &str) -> Option<()> {
        let (_, encoded) =
            header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
        let login = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        let real = self
            .0
            .iter()
            .fold(login.clone(), |text, (stand_in, value)| text.replace(stand_in, value));
        (real != login).then(|| self.add(encoded, BASE64_STANDARD.encode(real)))
    }

    pub fn into_concealer(mut self) -> Concealer {
        self.0.retain(|(_, value)| value.len() >= MIN_LENGTH);
        // One value may begin with another.
        self.0.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        Concealer { swaps: self.0, held: Vec::new() }
    }
}

/// Replaces real values in a reply, whose chunks may split them.
pub struct Concealer {
    swaps: Vec<(String, String)>,
    held: Vec<u8>,
}

impl Concealer {
    fn conceal(&self, text: Vec<u8>) -> Vec<u8> {
        self.swaps.iter().fold(text, |text, (stand_in, value)| match text.contains_str(value) {
            true => text.replace(value, stand_in),
            false => text,
        })
    }

    pub fn headers(&self, headers: &mut HeaderMap) {
        for header in headers.values_mut() {
            *header = HeaderValue::from_bytes(&self.conceal(header.as_bytes().into()))
                .unwrap_or(HeaderValue::from_static(""));
        }
    }

    /// Holds back only an end that could be the start of a value, so an event is never delayed.
    pub fn chunk(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut text = self.conceal([&self.held, chunk].concat());
        let overlap = |(_, value): &(String, String)| {
            let starts = text.len().saturating_sub(value.len() - 1)..text.len();
            starts.into_iter().find(|&at| value.as_bytes().starts_with(&text[at..]))
        };
        let cut = self.swaps.iter().filter_map(overlap).min().unwrap_or(text.len());
        self.held = text.split_off(cut);
        text
    }

    pub fn finish(self) -> Vec<u8> {
        self.held
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_value_is_concealed_wherever_the_chunks_end(text in "(ababcabd|ab|abc|x|\n){0,12}", size in 1..12usize) {
            let mut swaps = Swaps::default();
            swaps.add("<hidden>", "ababcabd".into());
            let mut concealer = swaps.into_concealer();
            let mut output = Vec::from_iter(text.as_bytes().chunks(size).flat_map(|chunk| concealer.chunk(chunk)));
            let held = concealer.finish();
            prop_assert!(held.is_empty() || !text.ends_with('\n'));
            output.extend(held);
            prop_assert_eq!(String::from_utf8(output).unwrap(), text.replace("ababcabd", "<hidden>"));
        }
    }
}
