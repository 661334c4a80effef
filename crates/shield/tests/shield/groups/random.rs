//! Seeded runs of reads and changes of groups, under eviction, expiry, lost streams and a failing origin.

use fastrand::Rng;
use tidewall_shield::{Continuity, Fold, Grouping, KeyState};

use super::{Followed, by_id};
use crate::rig::{Answer, ms, pass};
use crate::script::Fault;

const IDS: usize = 12;
const PAGES: usize = 300;

/// Each row begins with the step that wrote it.
fn version(answer: &Answer) -> Option<usize> {
    match answer {
        Answer::Value(text) => Some(std::str::from_utf8(text).unwrap().trim_end().parse().unwrap_or(0)),
        Answer::Absent => Some(0),
        Answer::Down | Answer::Busy => None,
    }
}

#[tokio::test(start_paused = true)]
async fn no_read_is_older_than_the_last_reported_change_and_no_other_group_is_lost() {
    for seed in 0..12 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let rig = Followed::pages(|plan| {
            plan.memory = (seed % 2 == 0).then_some(2 << 20);
            plan.options.ttl = (seed % 3 == 0).then_some(ms(2000));
            plan.options.null_ttl = ms(seed % 4 * 1000);
            plan.options.stale_while_revalidate = ms(seed % 2 * 1000);
            plan.options.stale_if_error = ms(5000);
            plan.options.refresh_ahead = true;
            plan.script.batch = 64;
        })
        .await;
        let mut committed = [0; IDS];
        let mut readers = Vec::new();
        for step in 1..=300 {
            let id = rng.usize(..IDS);
            match rng.usize(..100) {
                0..65 => {
                    let first = rng.usize(..PAGES);
                    let least = committed[id];
                    for page in first..first + 40 {
                        let caller = rig.ask(format!("{id}:{}", page % PAGES));
                        readers.push(async move {
                            let read = version(&caller.await.unwrap());
                            assert!(read.is_none_or(|read| read >= least), "{read:?} after {least}");
                        });
                    }
                }
                65..88 => {
                    let other = format!("{}:{}", (id + 1) % IDS, rng.usize(..PAGES));
                    let is_lasting = seed % 2 == 1 && seed % 3 != 0 && rig.stream().down.is_none();
                    let must_stay = is_lasting && rig.state(&other) == KeyState::Fresh;
                    rig.commit(id, format!("{step:<1000}")).await;
                    committed[id] = step;
                    assert!(!must_stay || rig.state(&other) == KeyState::Fresh);
                }
                88..90 => rig.feed(|changes| changes.source_lost(0, "cut")).await,
                90..94 => rig.feed(|changes| changes.source_followed(0, Continuity::Resumed)).await,
                94 => {
                    let by_page = rng.bool().then(|| Grouping::new([(1, Fold::Text)]));
                    rig.declare(by_page.into_iter().chain([by_id(Fold::Exact)]).collect()).await;
                }
                95..97 => rig.script().fault = (rng.usize(..3) == 0).then_some(Fault::Error),
                _ => rig.script().delay = ms(rng.u64(..200)),
            }
            pass(rng.choice([0, 0, 1, 5, 30, 300]).unwrap()).await;
            rig.shield.store().maintain(|| rig.shield.now());
        }
        for reader in readers {
            reader.await;
        }
        assert_eq!(rig.stream().flushes, 0);
        // New groupings empty the source, and its hot keys wait for the stream and the origin.
        rig.script().fault = None;
        rig.feed(|changes| changes.source_followed(0, Continuity::Resumed)).await;
        rig.assert_nothing_left().await;
    }
}
