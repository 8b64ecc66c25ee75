//! The `memory` and `pidsLimit` options, and the out-of-memory message.

use crate::error::{Error, Result};

/// Docker's minimum. A lower figure was probably meant as megabytes.
const MIN_MEMORY: f64 = 6.0 * 1024.0 * 1024.0;
const UNITS: [&str; 5] = ["", "k", "m", "g", "t"];

#[derive(Debug, Clone, Copy, Default)]
pub struct ResourceLimits {
    pub memory: Option<Memory>,
    pub pids: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Memory {
    pub bytes: i64,
}

impl Memory {
    fn of(bytes: f64) -> Option<Self> {
        (MIN_MEMORY..i64::MAX as f64).contains(&bytes).then_some(Self { bytes: bytes as i64 })
    }

    /// Parses `512m` or `1.5GiB`. Units are powers of 1024, as for `docker run --memory`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, unit) = (&text[..end], text[end..].trim_start());
        let is_spelt = |name: &str| match unit.strip_prefix(name) {
            Some("" | "b") => true,
            Some("i" | "ib") => !name.is_empty(),
            _ => false,
        };
        let (power, _) = (0..).zip(UNITS).find(|(_, name)| is_spelt(name))?;
        Self::of(number.parse::<f64>().ok()? * 1024_f64.powi(power))
    }
}

impl std::fmt::Display for Memory {
    /// In the largest unit that gives a whole number.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let power = (self.bytes.trailing_zeros() as usize / 10).min(UNITS.len() - 1);
        write!(f, "{}{}", self.bytes >> (10 * power), UNITS[power])
    }
}

impl ResourceLimits {
    pub fn oom_message(&self) -> String {
        match self.memory {
            Some(limit) => format!(
                "Out of memory: a process in the container was killed. Its limit is memory: \
                 \"{limit}\". Raise that, or run less at once."
            ),
            None => "Out of memory: a process in the container was killed. It has no memory \
                     option, so give the engine's machine more, or run less at once."
                .into(),
        }
    }

    /// An engine that can't enforce a limit still creates the container, with only a warning.
    pub fn check_enforced(&self, warnings: &[String]) -> Result<()> {
        let asked = [
            ("memory", self.memory.is_some(), "memory limit"),
            ("pidsLimit", self.pids.is_some(), "pids limit"),
        ];
        for warning in warnings {
            let words = warning.to_lowercase();
            let is_dropped = |phrase| {
                (words.contains(phrase) && words.contains("discarded"))
                    || words.contains("resource limits are not supported")
            };
            if let Some((option, ..)) = asked.iter().find(|(_, set, is)| *set && is_dropped(*is)) {
                return Err(Error::plain(format!(
                    "{option} can't be enforced by this engine, which says: {warning}\n\
                     Remove the option, or give the engine that cgroup controller."
                )));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn sizes_are_read_as_the_docker_command_reads_them() {
        for text in ["1536m", "1.5g", "1.5 GiB", "1.5Gi", "1572864kb", "1610612736", "1610612736b"]
        {
            assert_eq!(Memory::parse(text), Some(Memory { bytes: 1536 << 20 }), "{text}");
        }
        for text in ["", "g", "512", "5m", "-1g", "1e9", "2gg", "1.2.3g", "99999999t"] {
            assert_eq!(Memory::parse(text), None, "{text}");
        }
    }

    #[test]
    fn only_a_dropped_limit_that_was_asked_for_is_an_error() {
        let limits = ResourceLimits { memory: Memory::parse("1g"), pids: None };
        let is_kept = |warning: &str| limits.check_enforced(&[warning.into()]).is_ok();
        assert!(!is_kept(
            "Your kernel does not support memory limit capabilities. Limitation discarded."
        ));
        assert!(is_kept(
            "Your kernel does not support swap limit capabilities. Memory limited without swap."
        ));
        assert!(is_kept("PIDs limit discarded."));
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_size_is_shown_as_it_can_be_given(count in 1..5000_i64, shift in 23..41_u32) {
            let memory = Memory { bytes: count << shift };
            prop_assert_eq!(Memory::parse(&memory.to_string()), Some(memory));
        }
    }
}
