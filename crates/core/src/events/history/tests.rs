//! Records as a crash, a full disk or another program may leave them.

use std::fs;

use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::events::{EventKind, RunEnd, RunEvent, RunInfo, StreamEvent};
use crate::testing::seeded;

fn history() -> (TempDir, History) {
    let dir = tempfile::tempdir().unwrap();
    let history = History::new(dir.path(), DEFAULT_DAYS);
    (dir, history)
}

fn text(message: &str) -> EventKind {
    EventKind::Stream(StreamEvent::Text { message: message.into() })
}

/// Records a queued run, and then `events`.
fn begin(history: &History, events: Vec<EventKind>) -> (RunId, Lock, RecordWriter) {
    let (run_id, lock, writer) = history.begin_run();
    let (writer, time) = (writer.unwrap(), Timestamp::now());
    for kind in [EventKind::RunQueued(RunInfo::default())].into_iter().chain(events) {
        writer.append([RunEvent { kind, run_id, time }].iter());
    }
    writer.file.write_buffer();
    (run_id, lock.unwrap(), writer)
}

fn outcomes(reader: &mut HistoryReader) -> Vec<Outcome> {
    reader.runs().iter().map(|run| run.outcome).collect()
}

#[tokio::test]
async fn a_run_without_an_end_is_running_until_its_lock_is_free() {
    let (_dir, history) = history();
    let mut reader = HistoryReader::new(history.clone());
    let (_, killed, _) = begin(&history, vec![EventKind::AgentStarted]);
    let (_, _lock, exiting) = begin(&history, vec![]);
    assert_eq!(outcomes(&mut reader), [Outcome::Running; 2]);
    drop(killed);
    exiting.close();
    assert_eq!(outcomes(&mut reader), [Outcome::Stopped, Outcome::Died]);
    assert_eq!(reader.runs(), HistoryReader::new(history).runs());
}

#[tokio::test]
async fn a_long_text_keeps_its_ends_and_a_full_record_still_ends() {
    let (_dir, history) = history();
    let mut events = vec![text(&format!("start{}end", "é".repeat(100_000)))];
    events.extend(vec![text(&"x".repeat(60_000)); 1200]);
    events.push(EventKind::RunEnded(RunEnd::default()));
    let record = history.record(begin(&history, events).0).unwrap();

    let first = serde_json::to_value(&record.page_after(0).events[1]).unwrap();
    let first = first["message"].as_str().unwrap();
    assert!(first.starts_with("starté") && first.ends_with("éend"));
    assert!(first.contains("é\n[183624 bytes are not recorded]\né"));
    let mut kinds = Vec::new();
    let length = record.scan(0, |event| kinds.push(event.kind));
    assert!(matches!(kinds[..], [_, EventKind::Message { .. }, EventKind::RunEnded(_)]));
    assert_eq!(length >> 20, 64);
}

#[tokio::test]
async fn old_days_expire_and_then_large_ones_but_never_a_live_runs() {
    let (_dir, history) = history();
    let (id, _lock, _writer) = begin(&history, vec![]);
    let live = history.record(id).unwrap().path;
    fs::rename(live.parent().unwrap(), history.folder.join("2029-01-01")).unwrap();
    for day in ["2029-12-31", "2030-01-01", "2030-01-29", "2030-01-30", "2030-01-31", "notes"] {
        fs::create_dir(history.folder.join(day)).unwrap();
        fs::write(history.folder.join(day).join(INDEX), "1234567890").unwrap();
    }
    let expired = |max_bytes| {
        let days = history.expired_on("2030-01-31".parse().unwrap(), max_bytes);
        Vec::from_iter(days.iter().map(|day| day.date.to_string()))
    };
    assert_eq!(expired(1000), ["2029-12-31"]);
    assert_eq!(expired(30), ["2030-01-01", "2029-12-31"]);
    assert_eq!(expired(0), ["2030-01-29", "2030-01-01", "2029-12-31"]);
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().build().unwrap()
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn damage_to_a_record_and_the_index_spoils_no_other_run(
        cut: prop::sample::Index,
        junk in prop::collection::vec(any::<u8>(), 0..40),
    ) {
        let (runtime, (_dir, history)) = (runtime(), history());
        let _runtime = runtime.enter();
        let finish = || {
            let (id, _lock, writer) = begin(&history, vec![EventKind::RunEnded(RunEnd::default())]);
            writer.close();
            id
        };
        let (before, damaged) = (finish(), history.record(finish()).unwrap().path);
        for path in [damaged.with_file_name(INDEX), damaged] {
            let bytes = fs::read(&path).unwrap();
            fs::write(path, [&bytes[..cut.index(bytes.len())], &junk].concat()).unwrap();
        }
        let (after, runs) = (finish(), HistoryReader::new(history.clone()).runs());
        for id in [before, after] {
            let outcomes = runs.iter().filter(|run| run.id == id).map(|run| run.outcome);
            prop_assert_eq!(Vec::from_iter(outcomes), [Outcome::Finished]);
        }
    }

    #[test]
    fn paging_either_way_gives_each_event_once(
        lengths in prop::collection::vec(0..60_000_usize, 0..20),
    ) {
        let (runtime, (_dir, history)) = (runtime(), history());
        let _runtime = runtime.enter();
        let written = Vec::from_iter(lengths.iter().map(|length| text(&"x".repeat(*length))));
        let record = history.record(begin(&history, written.clone()).0).unwrap();
        let kinds = |pages: Vec<EventPage>| {
            Vec::from_iter(pages.into_iter().flat_map(|it| it.events).skip(1).map(|it| it.kind))
        };
        let next = |page: &EventPage| (page.end > page.start).then(|| record.page_after(page.end));
        let forward = std::iter::successors(Some(record.page_after(0)), next);
        prop_assert!(kinds(forward.collect()) == written);
        let earlier = |it: &EventPage| (it.start > 0).then(|| record.page_before(Some(it.start)));
        let mut backward = Vec::from_iter(std::iter::successors(Some(record.page_before(None)), earlier));
        backward.reverse();
        prop_assert!(kinds(backward) == written);
    }
}
