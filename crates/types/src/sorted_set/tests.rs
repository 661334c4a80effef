use std::collections::HashSet;

use fastrand::Rng;

use super::*;

/// Scores and members, in order.
#[derive(Default)]
struct Model(Vec<(f64, Vec<u8>)>);

impl Model {
    fn remove(&mut self, member: &[u8]) -> Option<f64> {
        self.0.iter().position(|(_, other)| other == member).map(|rank| self.0.remove(rank).0)
    }

    fn insert(&mut self, member: &[u8], score: f64) -> Option<f64> {
        let old = self.remove(member);
        let entry = (score, member.to_vec());
        self.0.insert(self.0.partition_point(|other| *other < entry), entry);
        old
    }

    fn range(&self, ranks: Range<usize>) -> impl DoubleEndedIterator<Item = Scored<'_>> {
        self.0[ranks].iter().map(|(score, member)| (&member[..], *score))
    }
}

fn any_score(rng: &mut Rng) -> f64 {
    match rng.u8(..4) {
        0 => [f64::NEG_INFINITY, -0.0, 0.0, 5e-324, f64::MAX, f64::INFINITY][rng.usize(..6)],
        1 => rng.f64() - 0.5,
        _ => rng.i8(..).into(),
    }
}

fn numbered(count: usize) -> SortedSet {
    let mut set = SortedSet::default();
    (0..count).for_each(|number| _ = set.insert(number.to_string().as_bytes(), number as f64));
    set
}

#[test]
fn agrees_with_a_sorted_list() {
    for (seed, names, width, steps) in
        [(1, 9, 0, 2000), (2, 100, 30, 2000), (3, 400, 70, 3000), (4, 6000, 0, 9000)]
    {
        let mut rng = Rng::with_seed(seed);
        let mut set = SortedSet::default();
        let mut model = Model::default();
        for step in 0..steps {
            let name = rng.usize(..names);
            let member = format!("{name:0>0$}", name % (width + 1)).into_bytes();
            let member = if name == 0 { &[] } else { &member[..] };
            let score = any_score(&mut rng);
            let start = rng.usize(..=model.0.len());
            let ranks = start..model.0.len().min(start + rng.usize(..80));
            if step > steps * 2 / 3 && rng.u8(..20) == 0 {
                set.remove_range(ranks.clone());
                model.0.drain(ranks);
                continue;
            }
            assert!(set.view().range(ranks.clone()).eq(model.range(ranks.clone())));
            assert!(set.view().range(ranks.clone()).rev().eq(model.range(ranks).rev()));
            assert_eq!(set.view().count_scores(|at| at < score), model.0.partition_point(|at| at.0 < score));
            if let Some((score, member)) = model.0.get(start) {
                assert_eq!(set.view().rank(member), Some((start, *score)));
            }
            match rng.u8(..5) {
                0 => assert_eq!(set.remove(member), model.remove(member).is_some()),
                _ => assert_eq!(set.insert(member, score), model.insert(member, score)),
            }
            assert_eq!(set.view().len(), model.0.len());
            if step % 500 == 0 {
                set = set.clone();
                assert!(set.view().iter().eq(model.range(0..model.0.len())));
            }
        }
    }
}

#[test]
fn stays_packed_within_the_thresholds() {
    let encoding_with = |len| SortedSet::from_iter([(&vec![b'm'; len][..], 1.0)]).view().encoding();
    assert_eq!([encoding_with(64), encoding_with(65)], ["listpack", "skiplist"]);
    assert_eq!([128, 129].map(|count| numbered(count).view().encoding()), ["listpack", "skiplist"]);
    let long: Vec<_> = (0..128).map(|byte| [byte; 64]).collect();
    assert!(long.iter().map(|member| (&member[..], 0.1)).collect::<SortedSet>().packed().is_none());
}

#[test]
fn memory_follows_the_members_down() {
    let mut set = numbered(20_000);
    let mut numbers = Vec::from_iter(0..20_000);
    assert!((52..64).contains(&(set.memory() / 20_000)), "{}", set.memory());
    Rng::with_seed(1).shuffle(&mut numbers);
    while let Some(number) = numbers.pop() {
        assert!(set.remove(number.to_string().as_bytes()));
        assert!(set.memory() < 2000 + 210 * numbers.len(), "{} for {}", set.memory(), numbers.len());
    }
    assert!(set.is_empty());
}

#[test]
fn a_scan_meets_every_member_that_stays() {
    let mut rng = Rng::with_seed(1);
    let mut set = numbered(3000);
    let mut seen = HashSet::new();
    let mut cursor = 0;
    loop {
        cursor = set.view().scan(cursor, 7, |(member, _)| _ = seen.insert(member.to_vec()));
        if cursor == 0 {
            break;
        }
        for _ in 0..5 {
            set.remove((1 + 2 * rng.usize(..1500)).to_string().as_bytes());
            set.insert(rng.usize(..4000).to_string().as_bytes(), rng.f64());
        }
        set.remove_range(set.view().count_scores(|score| score < 1e9)..set.view().len());
        if seen.len() % 50 == 0 {
            (0..1000).for_each(|number| _ = set.insert(format!("passing {number}").as_bytes(), 1e9));
        }
    }
    assert!((0..3000).step_by(2).all(|number| seen.contains(number.to_string().as_bytes())));
}
