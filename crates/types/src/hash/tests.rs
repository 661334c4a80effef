//! A hash and its deadlines against a map, in both forms and across the change between them.

use std::collections::BTreeMap;

use tidewall_store::{Collection, heap_size};

use super::Hash;
use crate::members::Table;

type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<u64>)>;

#[test]
fn deadlines_follow_their_fields() {
    for seed in 0..24 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut hash = Hash::default();
        let mut model = Model::new();
        let fields = [3, 40][seed as usize % 2];
        for now in 1..400 {
            let field = rng.usize(..fields).to_string().into_bytes();
            let is_long = seed % 3 == 0 && now > 60;
            let value = vec![b'v'; if is_long { 70 } else { rng.usize(..9) }];
            let deadline = (rng.u8(..4) > 0).then(|| now + rng.u64(..60));
            match rng.u8(..8) {
                0..3 => {
                    let is_new = hash.insert_until(&field, &value, deadline);
                    assert_eq!(is_new, model.insert(field, (value, deadline)).is_none());
                }
                3 => {
                    hash.update(&field, &value);
                    model.entry(field).or_default().0 = value;
                }
                4 | 5 => {
                    hash.set_deadline(&field, deadline);
                    model.entry(field).and_modify(|(_, old)| *old = deadline);
                }
                6 => assert_eq!(hash.remove(&field), model.remove(&field).is_some()),
                _ => {
                    let before = model.len();
                    model.retain(|_, (_, deadline)| deadline.is_none_or(|deadline| deadline >= now));
                    assert_eq!(hash.lapsed_len(now), (model.is_empty() && before > 0).then_some(before));
                    assert_eq!(hash.remove_expired(now, usize::MAX), before - model.len());
                }
            }
            let held = hash.view().with_deadlines();
            let held = held.map(|((field, value), deadline)| (field.to_vec(), (value.to_vec(), deadline)));
            assert_eq!(held.collect::<Model>(), model, "seed {seed}");
            let first = model.values().filter_map(|(_, deadline)| *deadline).min();
            assert_eq!(hash.first_deadline(), first, "seed {seed}");
            assert_eq!(hash.view().has_deadlines(), first.is_some(), "seed {seed}");
        }
    }
}

#[test]
fn a_large_hash_without_deadlines_takes_its_table_and_two_pointers() {
    // One is for its deadlines, and one for a running snapshot.
    assert_eq!(heap_size(size_of::<Hash>()), heap_size(size_of::<Table>() + 2 * size_of::<usize>()));
}
