//! The table, hashes and sets against plain models.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use tidewall_store::Collection;

use super::{MOST_PACKED_BYTES, Table};
use crate::hash::Hash;
use crate::set::Set;

/// As the store does between two commands.
fn stored<C: Collection>(collection: C) -> C {
    collection.packed().map(<[u8]>::to_vec).map_or(collection, C::from_packed)
}

/// Mostly insertions at first, and mostly removals later.
fn is_insertion(rng: &mut Rng, step: usize) -> bool {
    rng.usize(..10) < if step < 1200 { 8 } else { 2 }
}

#[test]
fn a_hash_agrees_with_a_list_of_pairs() {
    for (seed, (fields, longest)) in
        [(4, 3), (40, 64), (40, 200), (300, 64), (2000, 3)].into_iter().enumerate()
    {
        let rng = &mut Rng::with_seed(seed as u64);
        let mut hash = Hash::default();
        let mut model = Vec::<(Vec<u8>, Vec<u8>)>::new();
        for step in 0..2400 {
            let field = rng.usize(..fields).to_string().trim_start_matches('0').as_bytes().to_vec();
            let known = model.iter().position(|pair| pair.0 == field);
            assert_eq!(hash.view().get(&field), known.map(|at| &*model[at].1));
            if is_insertion(rng, step) {
                let value = vec![rng.u8(..); rng.usize(..=longest)];
                assert_eq!(hash.insert(&field, &value), known.is_none());
                match known {
                    Some(at) => model[at].1 = value,
                    None => model.push((field, value)),
                }
            } else {
                assert_eq!(hash.remove(&field), known.map(|at| model.remove(at)).is_some());
            }
            hash = stored(hash);
            assert_eq!((hash.view().len(), hash.is_empty()), (model.len(), model.is_empty()));
            if step % 50 == 0 {
                let view = hash.view();
                let expected = model.iter().map(|(field, value)| (&**field, &**value));
                assert!(view.iter().eq((0..model.len()).map(view.by_position())));
                match hash.packed() {
                    Some(run) => assert!(view.iter().eq(expected) && run.len() <= MOST_PACKED_BYTES),
                    None => assert_eq!(view.iter().collect::<HashMap<_, _>>(), expected.collect()),
                }
            }
        }
    }
}

#[test]
fn a_set_agrees_with_a_model() {
    let makers: [fn(&mut Rng) -> String; 5] = [
        |rng| rng.i64(-2..2).to_string(),
        |rng| (rng.i64(-9..=9) * 10_i64.pow(rng.u32(..19))).to_string(),
        |rng| rng.i64(-1000..1000).to_string(),
        |rng| ["", "0", "-0", "07", "7", " 7", "-", "9223372036854775808"][rng.usize(..8)].into(),
        |rng| format!("{}{}", "m".repeat(rng.usize(..30)), rng.usize(..30)),
    ];
    for (seed, make) in makers.into_iter().enumerate() {
        let rng = &mut Rng::with_seed(seed as u64);
        let mut set = Set::default();
        let mut model = HashSet::new();
        for step in 0..2400 {
            let member = make(rng).into_bytes();
            assert_eq!(set.view().contains(&member), model.contains(&member));
            if is_insertion(rng, step) {
                assert_eq!(set.insert(&member), model.insert(member));
            } else if let Some(position) = rng.choice(0..model.len()).filter(|_| rng.bool()) {
                assert!(model.remove(set.view().by_position()(position)));
                set.remove_at(position);
            } else {
                assert_eq!(set.remove(&member), model.remove(&member));
            }
            set = stored(set);
            assert_eq!((set.view().len(), set.is_empty()), (model.len(), model.is_empty()));
            if step % 50 == 0 {
                let view = set.view();
                assert_eq!(view.iter().map(<[u8]>::to_vec).collect::<HashSet<_>>(), model);
                assert!(view.iter().eq((0..model.len()).map(view.by_position())));
                let number = |text| str::from_utf8(text).unwrap().parse::<i64>().unwrap();
                assert!(view.encoding() != "intset" || view.iter().map(number).is_sorted());
            }
        }
    }
}

#[test]
fn a_position_never_rises_as_a_table_grows_and_shrinks() {
    let rng = &mut Rng::with_seed(1);
    let mut table = Table::default();
    let mut positions = HashMap::new();
    for step in 0..24_000 {
        if is_insertion(rng, step / 10) {
            assert!(table.insert(&step.to_le_bytes(), &[]));
            positions.insert(step, table.len() - 1);
        } else if let Some(position) = rng.choice(0..table.len()) {
            positions.remove(&usize::from_le_bytes(table.get(position).0.try_into().unwrap()));
            table.remove_at(position);
        }
        for (name, known) in positions.iter_mut().take(if step % 1000 == 0 { usize::MAX } else { 0 }) {
            let position = table.position(&name.to_le_bytes()).unwrap();
            assert!(position <= std::mem::replace(known, position));
        }
    }
}

#[test]
fn a_table_takes_memory_in_step_with_its_members() {
    let mut table = Table::default();
    let check = |table: &Table| {
        let held = table.len() * (36 + 48);
        assert!((held..=held * 5 / 4 + 400).contains(&table.memory()), "{} members", table.len());
    };
    for name in 0..5000_u64 {
        table.insert(&name.to_le_bytes(), &[0; 100]);
        table.insert(&name.to_le_bytes(), &[0; 40]);
        check(&table);
    }
    check(&table.clone());
    while table.len() > 0 {
        table.remove_at(0);
        check(&table);
    }
    assert_eq!(table.memory(), 0);
}
