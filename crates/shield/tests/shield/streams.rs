//! A source that a change feed keeps fresh, while its stream comes and goes.

use std::sync::Arc;

use async_trait::async_trait;
use tidewall_shield::{ChangeFeed, Changes, Continuity, KeyState, LoadError};
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;

use crate::rig::{Answer, Plan, Rig, item, ms, pass, value};
use crate::script::Fault;

enum Event {
    Up(Continuity),
    Row(usize),
    Everything,
    Unpublished,
    Cut,
    Silence,
    Panic,
}

struct Feed(Mutex<mpsc::UnboundedReceiver<Event>>);

#[async_trait]
impl ChangeFeed for Feed {
    fn sources(&self) -> Vec<String> {
        vec!["item".into()]
    }

    async fn follow(&self, changes: &Changes) -> LoadError {
        let mut events = self.0.lock().await;
        loop {
            match timeout(ms(500), events.recv()).await {
                Ok(Some(Event::Up(continuity))) => changes.source_followed(0, continuity),
                Ok(Some(Event::Row(id))) => changes.key_changed(0, &item(id)),
                Ok(Some(Event::Everything)) => changes.source_changed(0),
                Ok(Some(Event::Unpublished)) => changes.source_lost(0, "the table is not published"),
                Ok(Some(Event::Silence)) => std::future::pending().await,
                Ok(Some(Event::Panic)) => panic!("as scripted"),
                Ok(Some(Event::Cut) | None) => return LoadError::new("the stream was cut"),
                Err(_) => changes.heard(Some(ms(7))),
            }
        }
    }
}

struct Log(mpsc::UnboundedSender<Event>);

impl Log {
    async fn send(&self, event: Event) {
        assert!(self.0.send(event).is_ok());
        pass(1).await;
    }

    /// After a cut, the feed is called again within two seconds.
    async fn reconnect(&self, continuity: Continuity) {
        self.send(Event::Up(continuity)).await;
        pass(2200).await;
    }
}

/// Rows 0 to 9, a gate, and an hour of both kinds of stale copy. The stream is not yet up.
fn start(configure: impl FnOnce(&mut Plan)) -> (Rig, Log) {
    let (events, feed) = mpsc::unbounded_channel();
    let rig = Rig::start(|plan| {
        plan.feed = Some(Arc::new(Feed(Mutex::new(feed))));
        plan.limits.settle = ms(100);
        plan.options.gate = Some(Default::default());
        plan.options.stale_while_revalidate = ms(3_600_000);
        plan.options.stale_if_error = ms(3_600_000);
        plan.script.fill(10);
        configure(plan);
    });
    (rig, Log(events))
}

/// As `start`, with the stream up and rows 0 to 4 in memory.
async fn following(configure: impl FnOnce(&mut Plan)) -> (Rig, Log) {
    let (rig, log) = start(configure);
    log.send(Event::Up(Continuity::Gap)).await;
    rig.until_ready().await;
    rig.get_together(0..5).await;
    (rig, log)
}

fn down(rig: &Rig) -> Option<String> {
    rig.source.status().stream.unwrap().down
}

#[tokio::test(start_paused = true)]
async fn nothing_is_scanned_warmed_or_ready_until_the_stream_is_up_and_has_settled() {
    let (rig, log) = start(|plan| plan.options.warm = true);
    pass(10_000).await;
    assert_eq!((rig.script().scans, rig.shield.is_ready()), (0, false));
    assert_eq!(rig.get(1).await, value("v"));
    log.send(Event::Up(Continuity::Gap)).await;
    assert!(!rig.shield.is_ready());
    rig.until_ready().await;
    pass(5000).await;
    assert_eq!((rig.source.status().keys, rig.script().scans), (10, 2));
}

#[tokio::test(start_paused = true)]
async fn a_flush_or_a_gap_warms_the_source_again_after_a_rest() {
    let (rig, log) = start(|plan| {
        plan.options.warm = true;
        plan.options.gate = None;
        plan.script.scan_delay = ms(1000);
    });
    log.send(Event::Up(Continuity::Gap)).await;
    for _ in 0..60 {
        pass(1000).await;
        log.send(Event::Everything).await;
    }
    pass(20_000).await;
    assert_eq!(rig.source.status().keys, 10);
    assert!((5..=8).contains(&rig.script().scans), "{}", rig.script().scans);
    log.send(Event::Cut).await;
    log.reconnect(Continuity::Gap).await;
    pass(20_000).await;
    assert_eq!(rig.source.status().keys, 10);
}

#[tokio::test(start_paused = true)]
async fn the_keys_in_use_are_warmed_again_after_a_flush_and_after_a_gap() {
    let (rig, log) = following(|_| ()).await;
    rig.script().put(1, "new");
    log.send(Event::Everything).await;
    assert_eq!(rig.source.status().keys, 0);
    pass(2000).await;
    assert_eq!((rig.source.status().keys, rig.get(1).await), (5, value("new")));
    log.send(Event::Cut).await;
    rig.script().put(1, "newer");
    log.reconnect(Continuity::Gap).await;
    pass(3000).await;
    assert_eq!((rig.source.status().keys, rig.get(1).await), (5, value("newer")));
}

#[tokio::test(start_paused = true)]
async fn a_change_invalidates_its_key_alone_and_tells_the_gate() {
    let (rig, log) = following(|_| ()).await;
    for id in [1, 50] {
        rig.script().put(id, "new");
        log.send(Event::Row(id)).await;
        assert_eq!(rig.get(id).await, value("new"));
    }
    pass(600).await;
    let stream = rig.source.status().stream.unwrap();
    assert_eq!((rig.state(2), stream.keys_changed, stream.lag), (KeyState::Fresh, 2, Some(ms(7))));
}

#[tokio::test(start_paused = true)]
async fn an_event_that_arrives_before_its_transaction_is_visible_does_no_lasting_harm() {
    let (rig, log) = following(|_| ()).await;
    log.send(Event::Row(1)).await;
    log.send(Event::Row(50)).await;
    assert_eq!([rig.get(1).await, rig.get(50).await], [value("v"), Answer::Absent]);
    rig.script().put(1, "new");
    rig.script().put(50, "new");
    pass(101).await;
    assert_eq!([rig.get(1).await, rig.get(50).await], [value("new"), value("new")]);
}

#[tokio::test(start_paused = true)]
async fn an_untraced_change_invalidates_the_source_and_opens_the_gate() {
    let (rig, log) = following(|_| ()).await;
    rig.script().put(50, "new");
    log.send(Event::Everything).await;
    assert_eq!((rig.state(1), rig.get(50).await), (KeyState::Absent, value("new")));
    rig.until_ready().await;
    assert_eq!(rig.state(51), KeyState::Gated);
}

#[tokio::test(start_paused = true)]
async fn however_the_stream_is_lost_memory_is_distrusted_and_new_entries_live_a_second() {
    for (loss, takes, cause) in [
        (Event::Cut, 0, "cut"),
        (Event::Unpublished, 0, "not published"),
        (Event::Panic, 0, "panicked"),
        (Event::Silence, 3300, "silent"),
    ] {
        let (rig, log) = following(|_| ()).await;
        log.send(loss).await;
        pass(takes).await;
        assert!(down(&rig).unwrap().contains(cause));
        assert_eq!((rig.source.status().keys, rig.shield.is_ready()), (0, false));
        for text in ["second", "third"] {
            rig.script().put(1, text);
            rig.script().put(50, text);
            assert_eq!([rig.get(1).await, rig.get(50).await], [value(text), value(text)]);
            assert_eq!(rig.get(text).await, Answer::Absent);
            pass(1001).await;
            assert_eq!(rig.state(text), KeyState::Absent);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn distrusted_values_serve_under_stale_if_error_for_its_window_unless_invalidated() {
    let (rig, log) = following(|plan| plan.options.stale_if_error = ms(5000)).await;
    log.send(Event::Cut).await;
    rig.script().fault = Some(Fault::Error);
    rig.del(2);
    assert_eq!(rig.state(1), KeyState::Stale);
    assert_eq!(
        [rig.get(1).await, rig.get(1).await, rig.get(2).await],
        [value("v"), value("v"), Answer::Down]
    );
    pass(5001).await;
    assert_eq!(rig.get(1).await, Answer::Down);
}

#[tokio::test(start_paused = true)]
async fn a_resumed_stream_brings_back_all_but_what_changed_meanwhile() {
    let (rig, log) = following(|_| ()).await;
    log.send(Event::Cut).await;
    for id in [1, 2, 50] {
        rig.script().put(id, "new");
    }
    rig.del(2);
    log.send(Event::Row(1)).await;
    log.send(Event::Row(50)).await;
    log.reconnect(Continuity::Resumed).await;
    let queries = rig.queries();
    let scans = rig.script().scans;
    assert_eq!((rig.get(3).await, rig.queries(), rig.state(51)), (value("v"), queries, KeyState::Gated));
    assert_eq!(rig.get_together([1, 2, 50]).await, vec![value("new"); 3]);
    assert_eq!((down(&rig), scans), (None, 1));
}

#[tokio::test(start_paused = true)]
async fn neither_a_gap_nor_a_flush_while_down_leaves_anything_to_bring_back() {
    for continuity in [Continuity::Gap, Continuity::Resumed] {
        let (rig, log) = following(|_| ()).await;
        log.send(Event::Cut).await;
        if continuity == Continuity::Resumed {
            rig.flush();
        }
        rig.script().fault = Some(Fault::Error);
        log.reconnect(continuity).await;
        assert_eq!((rig.get(1).await, rig.source.status().stale_copies), (Answer::Down, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_that_spans_a_loss_or_a_gap_stores_nothing() {
    let (rig, log) = following(|_| ()).await;
    rig.script().delay = ms(1500);
    for (id, event) in [(7, Event::Unpublished), (8, Event::Up(Continuity::Gap))] {
        let caller = rig.ask(id);
        pass(10).await;
        log.send(event).await;
        assert_eq!((caller.await.unwrap(), rig.state(id)), (value("v"), KeyState::Absent));
    }
    rig.assert_nothing_left().await;
}

/// Runs `meanwhile` while another thread has the store, as a script does.
async fn while_store_is_held(rig: &Rig, meanwhile: impl Future<Output = ()>) {
    let store = Arc::clone(rig.shield.store());
    let steps = Arc::new(std::sync::Barrier::new(2));
    let its_steps = Arc::clone(&steps);
    let script = std::thread::spawn(move || {
        let _exclusive = store.exclusively();
        its_steps.wait();
        its_steps.wait();
    });
    steps.wait();
    meanwhile.await;
    steps.wait();
    script.join().unwrap();
}

#[tokio::test(start_paused = true)]
async fn changes_that_come_while_the_store_is_held_are_applied_before_the_next_read() {
    let (rig, log) = following(|_| ()).await;
    let meanwhile = async {
        for id in [1, 50] {
            rig.script().put(id, "new");
            log.send(Event::Row(id)).await;
        }
        pass(10_000).await;
    };
    while_store_is_held(&rig, meanwhile).await;
    assert_eq!([rig.get(1).await, rig.get(50).await], [value("new"), value("new")]);
    assert_eq!((rig.state(2), rig.source.status().stream.unwrap().losses), (KeyState::Fresh, 0));
}

#[tokio::test(start_paused = true)]
async fn too_many_waiting_changes_become_one_flush() {
    let (rig, log) = following(|plan| plan.memory = Some(8 << 20)).await;
    let meanwhile = async {
        rig.script().put(50, "new");
        for id in 50..40_000 {
            assert!(log.0.send(Event::Row(id)).is_ok());
        }
        pass(10).await;
        assert!(rig.shield.store().budget().used() < 2 << 20);
    };
    while_store_is_held(&rig, meanwhile).await;
    assert_eq!((rig.get(50).await, rig.state(1)), (value("new"), KeyState::Absent));
}

#[tokio::test(start_paused = true)]
async fn what_waited_out_a_freeze_says_nothing_of_the_present() {
    let (rig, log) = following(|_| ()).await;
    rig.script().put(1, "new");
    rig.script().put(50, "new");
    assert!(log.0.send(Event::Row(9)).is_ok());
    // The first poll moves the clock, and no other task has run since.
    let mut freeze = std::pin::pin!(tokio::time::advance(ms(4000)));
    let _ = freeze.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
    assert_eq!([rig.state(1), rig.state(50)], [KeyState::Stale, KeyState::Absent]);
    assert_eq!([rig.get(1).await, rig.get(50).await], [value("new"), value("new")]);
    assert!(down(&rig).unwrap().contains("silent"));
}

#[tokio::test(start_paused = true)]
async fn a_panic_under_a_lock_turns_reads_into_errors() {
    let (rig, _log) = following(|_| ()).await;
    let store = Arc::clone(rig.shield.store());
    let half_done = std::thread::spawn(move || {
        let _locked = store.lock_all(0);
        panic!("as scripted");
    });
    assert!(half_done.join().is_err());
    assert_eq!((rig.get(1).await, rig.shield.is_ready()), (Answer::Down, false));
}
