//! One source's trouble is its own, and so is one key's.

use tidewall_shield::LoadError;

use crate::rig::{Answer, Rig, answers, count, ms, pass, timed, value};
use crate::script::Fault;

impl Rig {
    async fn get_other(&self, id: usize) -> Answer {
        self.ask_for(format!("other:{id}")).await.unwrap()
    }

    /// Whether the breakers of `item`, `other` and the origin are open.
    fn open_breakers(&self) -> [bool; 3] {
        let other = self.shield.source("other").unwrap();
        [self.source.status().breaker_open, other.status().breaker_open, self.origin().breaker_open]
    }

    /// The queries of `item` fail with this, and those of `other` do not.
    fn fail_items(&self, error: LoadError) {
        self.script().refuse(move |keys| keys[0].starts_with("item").then(|| error.clone()));
    }

    fn hang_items(&self) {
        self.script().hanging_prefix = Some("item");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_source_opens_only_its_own_breaker_which_probes_and_closes() {
    for error in [LoadError::of_source("no such column"), LoadError::new("no such column")] {
        let rig = Rig::start(|_| ());
        rig.fail_items(error);
        for id in 0..50 {
            assert_eq!(rig.get(id).await, Answer::Down);
        }
        assert_eq!((rig.queries(), rig.open_breakers()), (10, [true, false, false]));
        let refusal = rig.shield.get(0, b"item:new").await.unwrap_err().to_string();
        assert!(refusal.contains("source 'item'") && refusal.contains("no such column"), "{refusal}");
        assert_eq!(rig.get_other(1).await, Answer::Absent);

        pass(1000).await;
        assert_eq!(count(&rig.get_all(100..150).await, &Answer::Down), 50);
        assert_eq!(rig.queries(), 12, "one probe");
        rig.script().refuse(|_| None);
        pass(2000).await;
        for id in 200..203 {
            assert_eq!(rig.get(id).await, Answer::Absent);
        }
        pass(1).await;
        assert_eq!(rig.open_breakers(), [false; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_origins_breaker_is_for_failures_that_all_share() {
    for (error, open) in [
        (LoadError::unreachable("no route"), [false, false, true]),
        (LoadError::new("HTTP 500"), [false, false, true]),
        (LoadError::of_source("bad SQL"), [true, true, false]),
    ] {
        let rig = Rig::start(|_| ());
        rig.script().refuse(move |_| Some(error.clone()));
        for id in 0..20 {
            assert_eq!([rig.get(id).await, rig.get_other(id).await], [Answer::Down, Answer::Down]);
        }
        assert_eq!(rig.open_breakers(), open);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hanging_source_does_not_keep_the_origins_breaker_open_by_taking_its_probes() {
    let rig = Rig::start(|plan| plan.script.fault = Some(Fault::Error));
    rig.get_all(0..12).await;
    rig.script().fault = None;
    rig.hang_items();
    for id in 100..900 {
        rig.ask(id);
        if id % 20 == 19 {
            rig.ask_for(format!("other:{id}"));
        }
        pass(10).await;
    }
    assert!(!rig.origin().breaker_open);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_hangs_leaves_a_quarter_of_the_permits() {
    for (permits, was_answered) in [(16, false), (16, true), (4, true), (2, true)] {
        let rig = Rig::start(|plan| (plan.limits.max_concurrency, plan.script.delay) = (permits, ms(10)));
        if was_answered {
            rig.get("before").await;
            pass(1).await;
        }
        rig.hang_items();
        let quarter = permits.div_ceil(4);
        for round in 0..150 {
            for id in 0..20 {
                rig.ask(round * 20 + id);
            }
            pass(90).await;
            assert!(rig.script().running <= permits - quarter);
            let others = (0..quarter).map(|id| rig.ask_for(format!("other:{round}-{id}")));
            let (replies, took) = timed(answers(others)).await;
            assert_eq!(replies, vec![Answer::Absent; quarter]);
            assert!(took <= ms(20), "round {round}: {took:?}");
        }
        assert_eq!(rig.open_breakers()[1..], [false, false]);
        assert!(permits < 16 || rig.open_breakers()[0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_that_is_locked_during_a_flood_leaves_a_quarter_to_a_source_that_was_never_read() {
    for (permits, held) in [(16, 12), (5, 3), (2, 1)] {
        let rig = Rig::start(|plan| (plan.limits.max_concurrency, plan.script.delay) = (permits, ms(10)));
        let _flood: Vec<_> = (0..1000).map(|id| rig.ask(id)).collect();
        pass(105).await;
        rig.hang_items();
        pass(100).await;
        assert_eq!(rig.script().most_running, held);
        assert_eq!(timed(rig.get_other(1)).await, (Answer::Absent, ms(10)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_often_written_has_two_queries_at_most_and_no_reader_gets_an_older_value() {
    let rig = Rig::start(|plan| plan.script.delay = ms(500));
    let mut readers = Vec::new();
    for version in 0..300 {
        rig.write(1, version.to_string());
        readers.push(rig.ask(1));
        pass(10).await;
    }
    for (version, answer) in answers(readers).await.into_iter().enumerate() {
        let Answer::Value(text) = answer else { panic!("reader {version} got {answer:?}") };
        assert!(str::from_utf8(&text).unwrap().parse::<usize>().unwrap() >= version);
    }
    assert_eq!(rig.script().most_running, 2);
    let queries = rig.queries();
    assert!(queries <= 14, "{queries}");
    assert_eq!((rig.get(1).await, rig.queries()), (value("299"), queries));
    rig.assert_nothing_left().await;
}

#[tokio::test(start_paused = true)]
async fn a_written_key_that_hangs_keeps_no_other_waiting_and_leaves_nothing_behind() {
    let rig = Rig::start(|plan| plan.script.hanging_prefix = Some("item:hot"));
    let mut readers = Vec::new();
    for id in 0..500 {
        readers.push(rig.ask("hot"));
        pass(10).await;
        rig.flush();
        assert_eq!(timed(rig.get(id)).await, (Answer::Absent, ms(0)));
    }
    assert_eq!(rig.script().loads_of("item:hot"), 2);
    assert!(rig.origin().queued <= 210, "those whose callers have left are gone: {}", rig.origin().queued);
    assert_eq!(count(&answers(readers).await, &Answer::Absent), 0);
    rig.assert_nothing_left().await;
}
