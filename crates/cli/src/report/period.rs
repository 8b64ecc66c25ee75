//! `--since`: which runs a report covers.

use std::sync::Arc;

use jiff::civil::{DateTime, Time};
use jiff::{SignedDuration, Span, Timestamp, Zoned};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::history::RunSummary;
use sandcastle_core::process::{Host, time_zone};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Period {
    /// The last 24 hours in which anything ran, and older runs that left work unsaved.
    Latest,
    Since(Timestamp),
    All,
}

impl Period {
    pub fn parse(since: Option<&str>, host: &Host) -> Result<Self> {
        let now = Timestamp::now().to_zoned(time_zone(host));
        match since.map(str::trim) {
            None => Ok(Self::Latest),
            Some("all") => Ok(Self::All),
            Some(text) => parse_time(text, &now).map(Self::Since).ok_or_else(|| {
                Error::plain(format!(
                    "--since takes a duration (90m, 12h, 7d), a time (22:00), a date (2030-01-31), \
                     both (2030-01-31T22:00), today, yesterday or all, and not {text:?}"
                ))
            }),
        }
    }

    /// Runs that ended before this are left out.
    pub(super) fn start(self, runs: &[Arc<RunSummary>]) -> Option<Timestamp> {
        match self {
            Self::Since(time) => Some(time),
            Self::All => None,
            Self::Latest => {
                let now = Timestamp::now();
                // Never later than now, or one wrong clock would hide every other run.
                let latest = runs.iter().map(|run| run.ended_at.unwrap_or(now).min(now)).max();
                latest.unwrap_or(now).checked_sub(SignedDuration::from_hours(24)).ok()
            }
        }
    }
}

fn parse_time(text: &str, now: &Zoned) -> Option<Timestamp> {
    let local = |time: DateTime| time.to_zoned(now.time_zone().clone()).ok();
    let zoned = if text == "today" {
        now.start_of_day().ok()?
    } else if text == "yesterday" {
        now.yesterday().ok()?.start_of_day().ok()?
    } else if let Ok(time) = text.parse::<Timestamp>() {
        return Some(time);
    } else if let Ok(time) = text.parse::<DateTime>() {
        local(time)?
    } else if let Ok(time) = Time::strptime("%H:%M", text) {
        let today = local(now.date().to_datetime(time))?;
        if today > *now { today.yesterday().ok()? } else { today }
    } else {
        now.checked_sub(text.parse::<Span>().ok()?.abs()).ok()?
    };
    Some(zoned.timestamp())
}

#[cfg(test)]
mod tests {
    use jiff::tz::{self, TimeZone};
    use proptest::prelude::*;
    use sandcastle_core::testing::seeded;

    use super::*;

    /// 08:00, two hours east of UTC.
    fn now() -> Zoned {
        let time: Timestamp = "2030-01-31T06:00:00Z".parse().unwrap();
        time.to_zoned(TimeZone::fixed(tz::offset(2)))
    }

    #[test]
    fn times_are_local_and_in_the_past() {
        for (text, utc) in [
            ("90m", "2030-01-31T04:30"),
            ("2 days ago", "2030-01-29T06:00"),
            ("1w", "2030-01-24T06:00"),
            ("7:30", "2030-01-31T05:30"),
            ("22:00", "2030-01-30T20:00"),
            ("today", "2030-01-30T22:00"),
            ("yesterday", "2030-01-29T22:00"),
            ("2030-01-15", "2030-01-14T22:00"),
            ("2030-01-15 09:00", "2030-01-15T07:00"),
            ("2030-01-15T09:00Z", "2030-01-15T09:00"),
        ] {
            assert_eq!(parse_time(text, &now()), format!("{utc}Z").parse().ok(), "{text}");
        }
        for text in ["", "12", "soon", "25:00", "99999y"] {
            assert_eq!(parse_time(text, &now()), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_duration_counts_back_from_now(hours in 0..100_000_i64, minutes in 0..60_i64) {
            let parsed = parse_time(&format!("{hours}h{minutes}m"), &now()).unwrap();
            prop_assert_eq!(now().timestamp().duration_since(parsed).as_mins(), hours * 60 + minutes);
        }
    }
}
