//! A stream against plain maps.

use fastrand::Rng;

use super::*;

type Fields = Vec<Vec<u8>>;

const LIMITS: NodeLimits = NodeLimits { entries: 100, bytes: 4096 };

fn text(rng: &mut Rng) -> Vec<u8> {
    match rng.usize(..9) {
        0 => (rng.i64(..) >> rng.u32(..64)).to_string().into(),
        1 => {
            ["-9223372036854775808", "9223372036854775808", "-0", "007", "+1", "0", ""][rng.usize(..7)].into()
        }
        2 => vec![rng.u8(..); [31, 63, 64, 300, 9000][rng.usize(..5)]],
        _ => vec![rng.u8(..); 3],
    }
}

fn plain(entry: Entry) -> (Id, Fields) {
    let fields: Fields = entry
        .fields()
        .flat_map(|(name, value)| [name, value])
        .map(|item| item.spell(<[u8]>::to_vec))
        .collect();
    assert_eq!(fields.len(), 2 * entry.field_count());
    (entry.id, fields)
}

#[test]
fn random_edits_agree_with_a_map() {
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let limits =
            NodeLimits { entries: [0, 1, 7, 100][rng.usize(..4)], bytes: [0, 60, 4096][rng.usize(..3)] };
        let mut log = Log::default();
        let mut model = BTreeMap::<Id, Fields>::new();
        for _ in 0..800 {
            let near = model.keys().nth(rng.usize(..=model.len())).copied().unwrap_or(log.last_id);
            let near = if rng.u8(..4) == 0 { near.next().unwrap() } else { near };
            let before = model.len();
            match rng.usize(..100) {
                0..2 => {
                    let threshold =
                        [Threshold::MaxLen(rng.usize(..=before)), Threshold::MinId(near)][rng.usize(..2)];
                    let excess = match threshold {
                        Threshold::MaxLen(len) => before - len,
                        Threshold::MinId(id) => model.range(..id).count(),
                    };
                    let limit = rng.usize(..200);
                    let is_exact = rng.bool();
                    let removed = log.trim(
                        threshold,
                        if is_exact { Precision::Exact } else { Precision::WholeNodes(limit) },
                    );
                    assert!(if is_exact { removed == excess } else { removed <= excess.min(limit) });
                    for _ in 0..removed {
                        model.pop_first();
                    }
                }
                2..25 => assert_eq!(log.delete(near), model.remove(&near).is_some()),
                // As XSETID may, which puts later entries before deleted ones.
                25..28 => log.last_id = model.keys().last().copied().unwrap_or(Id::MIN),
                _ => {
                    let later = Id {
                        ms: log.last_id.ms + 1 + (rng.u64(..) >> rng.u32(20..64)),
                        seq: rng.u64(..) >> 1,
                    };
                    let id = if rng.bool() { log.last_id.next().unwrap() } else { later };
                    let mut fields = vec![b"name".to_vec(), text(rng), b"7".to_vec(), text(rng)];
                    if rng.u8(..5) == 0 {
                        fields = (0..2 * rng.usize(1..4)).map(|_| text(rng)).collect();
                    }
                    log.append(id, &fields.iter().map(Vec::as_slice).collect::<Vec<_>>(), limits);
                    model.insert(id, fields);
                }
            }
            let owned = |(&id, fields): (&Id, &Fields)| (id, fields.clone());
            assert!(log.iter_from(near).take(3).map(plain).eq(model.range(near..).take(3).map(owned)));
            assert!(
                log.iter_back_from(near).take(3).map(plain).eq(model.range(..=near).rev().take(3).map(owned))
            );
            assert_eq!(log.last().map(plain), model.last_key_value().map(owned));
            assert_eq!((log.len(), log.first_id()), (model.len(), *model.keys().next().unwrap_or(&Id::MIN)));
        }
        let mut copy = log.clone();
        assert!(copy.iter_from(Id::MIN).map(plain).eq(model));
        copy.trim(Threshold::MaxLen(0), Precision::Exact);
        assert_eq!(copy.memory(), 0);
    }
}

#[test]
fn each_pending_entry_has_one_consumer_and_its_memory_comes_back() {
    let rng = &mut Rng::with_seed(1);
    let mut stream = Stream::default();
    let id = |ms| Id { ms, seq: 0 };
    for ms in 1..=300 {
        stream.log.append(id(ms), &[b"f", b"v"], LIMITS);
    }
    let without_groups = stream.memory();
    assert!(stream.add_group(b"g", Group::new(Id::MIN, None)));
    let mut model = BTreeMap::<Id, u8>::new();
    for now in 0..3000 {
        let owner = rng.u8(..4);
        let chosen = id(rng.u64(1..=300));
        stream.edit_group(b"g", |group, log| {
            group.see(&[owner], now);
            match rng.usize(..100) {
                0 => {
                    let before = model.len();
                    model.retain(|_, known| *known != owner);
                    assert_eq!(group.remove_consumer(&[owner]), Some(before - model.len()));
                }
                1..30 => assert_eq!(group.acknowledge(chosen), model.remove(&chosen).is_some()),
                30..60 => {
                    let deliveries = Deliveries::Increment;
                    let claim = Claim {
                        consumer: &[owner],
                        min_idle: 0,
                        delivered_at: now,
                        deliveries,
                        is_forced: false,
                    };
                    let expected = model.get_mut(&chosen).map(|known| *known = owner);
                    assert_eq!(group.claim(log, chosen, &claim, now) == Claimed::Taken, expected.is_some());
                }
                _ => match log.iter_after(group.last_delivered).next() {
                    Some(entry) => {
                        group.deliver(log, entry.id, &[owner], Acknowledgement::Awaited, now);
                        model.insert(entry.id, owner);
                        assert_eq!(group.lag(log), Some(300 - entry.id.ms as i64));
                    }
                    None => group.last_delivered = Id::MIN,
                },
            }
            assert!(group.pending().iter().map(|(&id, pending)| (id, pending.consumer[0])).eq(model.clone()));
            for consumer in group.consumers() {
                let own = model.iter().filter(|(_, owner)| **owner == consumer.name[0]);
                assert!(consumer.pending().iter().eq(own.map(|(id, _)| id)));
            }
        });
    }
    assert!(stream.memory() > without_groups + 48 * model.len());
    assert!(stream.remove_group(b"g"));
    assert_eq!(stream.memory(), without_groups);
}

#[test]
fn an_entry_takes_little_more_than_its_values() {
    let mut log = Log::default();
    for number in 0..10_000 {
        let id = Id { ms: 1_800_000_000_000 + number / 3, seq: number % 3 };
        log.append(id, &[b"a-long-field-name", b"0123456789", b"time", b"1800000000000"], LIMITS);
    }
    assert!(log.memory() < 10_000 * 28, "{}", log.memory());
}
