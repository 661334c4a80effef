use std::collections::BTreeSet;

use super::*;

/// It shows the listed commits, and says `others` of the rest.
struct Listed {
    visible: BTreeSet<u32>,
    others: Visibility,
}

impl View<u32> for Listed {
    fn shows(&self, commit: &u32, _age: Duration) -> Visibility {
        if self.visible.contains(commit) { Visibility::Visible } else { self.others }
    }
}

#[derive(Default)]
struct Rig {
    anticipated: Vec<String>,
    released: Vec<String>,
}

impl Outlet for Rig {
    fn anticipate(&mut self, invalidations: &Invalidations) {
        self.anticipated.push(invalidations.describe(0));
    }

    fn release(&mut self, news: News) {
        self.released.push(match news {
            News::Changed(invalidations) => invalidations.describe(0),
            News::Followed(source) => format!("followed {source}"),
        });
    }
}

impl Rig {
    fn push(&mut self, held: &mut Held<u32, Listed>, commit: u32, key: &str) {
        let mut invalidations = Invalidations::default();
        invalidations.add_key(0, key.as_bytes());
        held.push(commit, News::Changed(invalidations), Instant::now(), self);
    }

    fn show(
        &mut self,
        held: &mut Held<u32, Listed>,
        visible: impl IntoIterator<Item = u32>,
        others: Visibility,
    ) {
        held.observe(Listed { visible: visible.into_iter().collect(), others }, Instant::now(), self);
    }
}

#[test]
fn an_uncommitted_transaction_holds_up_neither_later_ones_nor_a_barrier() {
    let mut rig = Rig::default();
    let mut held = Held::new();
    rig.push(&mut held, 1, "a");
    rig.push(&mut held, 2, "b");
    held.push(2, News::Followed(0), Instant::now(), &mut rig);
    let before = Instant::now();
    assert!(!held.has_passed(3, before));
    rig.show(&mut held, [2], Visibility::Uncommitted);
    assert_eq!(rig.released, ["b"]);
    assert!(held.has_passed(3, before));
    assert!(!held.has_passed(3, Instant::now() + MERGE_SPAN), "it may have been acknowledged since");
    rig.show(&mut held, [1, 2], Visibility::Uncommitted);
    assert_eq!(rig.released, ["b", "a", "followed 0"]);
    assert!(rig.anticipated.is_empty());
}

#[test]
fn what_only_time_can_tell_is_reported_twice() {
    let mut rig = Rig::default();
    let mut held = Held::new();
    rig.push(&mut held, 1, "a");
    rig.show(&mut held, [], Visibility::Unknown);
    rig.show(&mut held, [], Visibility::Unknown);
    assert!(!held.has_passed(1, Instant::now()) && held.stale_since().is_none());
    rig.show(&mut held, [1], Visibility::Unknown);
    assert_eq!(rig.anticipated, ["a"]);
    assert_eq!(rig.released, ["a"]);
}

#[test]
fn long_keys_give_way_to_flushes_and_endless_commits_overflow() {
    let mut rig = Rig::default();
    let mut held = Held::new();
    for commit in 0..100 {
        rig.push(&mut held, commit, &"k".repeat(100_000));
        assert!(held.bytes <= MAX_BYTES && !held.has_overflowed());
    }
    rig.show(&mut held, [0], Visibility::Behind);
    assert_eq!(rig.released, ["flush and open the gate"]);
    for commit in 100.. {
        if held.has_overflowed() {
            break;
        }
        rig.push(&mut held, commit, "k");
        assert!(held.bytes <= MAX_BYTES);
    }
}

#[test]
fn each_key_is_released_once_and_never_before_it_is_visible() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let others = [Visibility::Uncommitted, Visibility::Unknown, Visibility::Behind][seed as usize % 3];
        let mut rig = Rig::default();
        let mut held = Held::new();
        let mut visible = BTreeSet::new();
        let mut released = BTreeSet::new();
        let mut pushed = 0;
        for round in 0..8 {
            for _ in 0..random.u32(..600) {
                rig.push(&mut held, pushed, &pushed.to_string());
                pushed += 1;
            }
            visible.extend((0..pushed).filter(|_| round == 7 || random.bool()));
            let asked_at = Instant::now();
            rig.show(&mut held, visible.clone(), others);
            for key in
                rig.released.drain(..).flat_map(|keys| Vec::from_iter(keys.split(' ').map(String::from)))
            {
                let commit = key.parse().unwrap();
                assert!(visible.contains(&commit) && released.insert(commit), "seed {seed}: {commit}");
            }
            assert!(!held.has_passed(held.arrivals(), asked_at) || released == visible, "seed {seed}");
        }
        assert_eq!(released.len(), pushed as usize, "seed {seed}");
        assert_eq!(held.bytes, 0);
    }
}
