//! Large values are changed, moved and removed between the steps of a walk. The file must hold them as they were.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash as _, Hasher};
use std::sync::Arc;

use fastrand::Rng;
use tidewall_shield::Shield;
use tidewall_store::bloom::{Added, ChainRecord, Filter, LayerRecord, Shape};
use tidewall_store::{Collection, Entry, Key, Kind, Locked, Purpose, Snapshot, Store, StoreOptions, Value};
use tidewall_types::hash::Hash;
use tidewall_types::list::{End, List};
use tidewall_types::set::Set;
use tidewall_types::sorted_set::SortedSet;
use tidewall_types::stream::{Group, Id, NodeLimits, Precision, Stream, Threshold};

use crate::writer::SnapshotWriter;
use crate::{Existing, LoadOptions, Saver, SnapshotFile, Unsupported, filter, load};

const NOW: u64 = 1;
/// Deadlines lie after this, so that they are still to come when the file is loaded.
const LATER: u64 = 1 << 45;
const MEMBERS: usize = 12_000;
const TEXT: usize = 1_200_000;
const NAMES: [&str; 10] =
    ["hash", "timed", "set", "zset", "list", "stream", "text", "filter", "imported", "moved"];
const GROUPS: [&[u8]; 2] = [b"a", b"b"];
const CONSUMERS: [&[u8]; 3] = [b"x", b"y", b"z"];
const NODES: NodeLimits = NodeLimits { entries: 50, bytes: 4096 };

fn member(number: usize) -> Vec<u8> {
    format!("{number:0>100}").into_bytes()
}

fn id(number: usize) -> Id {
    Id { ms: number as u64 + 1, seq: 0 }
}

fn key<'a>(store: &Store, db: usize, name: &'a str) -> Key<'a> {
    store.key(store.database(db).unwrap(), name.as_bytes())
}

fn edit<C: Collection>(locked: &mut Locked, key: &Key, change: impl FnOnce(&mut C)) {
    let change = |collection: &mut C| {
        change(collection);
        ((), true)
    };
    locked.edit(key, 0, change).unwrap();
}

fn add_to_filter(filter: &mut Filter, item: &[u8]) {
    if filter.add(item) == Added::Full {
        filter.grow().unwrap();
    }
}

fn filled_store(rng: &mut Rng) -> Arc<Store> {
    let mut options = StoreOptions::default();
    options.threads = rng.usize(1..3);
    let store = Arc::new(Store::new(&options));
    let locked = &mut store.lock_all(NOW);
    let key = |name| key(&store, 0, name);
    for number in 0..MEMBERS {
        let name = &member(number);
        let deadline = (number % 3 == 0).then(|| LATER + rng.u64(..1000));
        edit(locked, &key("hash"), |hash: &mut Hash| _ = hash.insert(name, b"old"));
        edit(locked, &key("timed"), |hash: &mut Hash| _ = hash.insert_until(name, b"old", deadline));
        edit(locked, &key("set"), |set: &mut Set| _ = set.insert(name));
        edit(locked, &key("zset"), |set: &mut SortedSet| _ = set.insert(name, rng.f64()));
        edit(locked, &key("list"), |list: &mut List| list.push_back(name));
        edit(locked, &key("stream"), |stream: &mut Stream| {
            stream.log.append(id(number), &[b"field", name], NODES);
            deliver(stream, id(number), rng);
        });
    }
    let text: Vec<_> = (0..TEXT).map(|at| (at % 251) as u8).collect();
    locked.put(&key("text"), &text, Some(LATER)).unwrap();
    let mut own =
        Filter::new(Shape { error_rate: 0.001, capacity: 300_000, expansion: 2.try_into().ok() }).unwrap();
    own.grow().unwrap();
    let layer = |bytes: u64| {
        let bits = 8 * bytes;
        let record = LayerRecord {
            capacity: 1 << 20,
            len: 0,
            error_rate: 0.01,
            bits_per_item: 9.6,
            hashes: 7,
            bytes,
            bits,
            power: 0,
        };
        (record, vec![0; bytes as usize])
    };
    let imported =
        Filter::import(ChainRecord { options: 5, expansion: 2 }, vec![layer(400_001), layer(800_000)]);
    for (name, mut filter) in [("filter", own), ("imported", imported.unwrap())] {
        (0..1000).for_each(|number| add_to_filter(&mut filter, &member(number)));
        locked.put_built_filter(&key(name), filter, None).unwrap();
    }
    for number in 0..200 {
        locked.put(&self::key(&store, number % 2, &format!("small:{number}")), b"value", None).unwrap();
    }
    Arc::clone(&store)
}

fn deliver(stream: &mut Stream, id: Id, rng: &mut Rng) {
    let name = GROUPS[rng.usize(..2)];
    let consumer = CONSUMERS[rng.usize(..3)];
    stream.add_group(name, Group::new(Id::MAX, None));
    stream.edit_group(name, |group, _| {
        group.see(consumer, rng.u64(..1000));
        group.assign(id, consumer, rng.u64(..1000), rng.u64(1..9));
    });
}

fn change_stream(stream: &mut Stream, number: usize, rng: &mut Rng) {
    let group = GROUPS[rng.usize(..2)];
    let consumer = CONSUMERS[rng.usize(..3)];
    match rng.u32(..200) {
        0 => _ = stream.remove_group(group),
        1 => _ = stream.edit_group(group, |group, _| group.remove_consumer(consumer)),
        2..30 => stream.log.append(stream.log.last_id.next().unwrap(), &[b"field", b"new"], NODES),
        30..60 => _ = stream.log.delete(id(number)),
        60..80 => {
            _ = stream
                .log
                .trim(Threshold::MaxLen(stream.log.len().saturating_sub(number % 70)), Precision::Exact)
        }
        80..120 => _ = stream.edit_group(group, |group, _| group.acknowledge(id(number))),
        120..160 => deliver(stream, id(number), rng),
        _ => {
            stream.edit_group(group, |group, log| {
                group.see(consumer, 5000);
                group.deliver_again(log, consumer, id(number), 5000).take(3).count()
            });
        }
    }
}

fn change_list(list: &mut List, number: usize, rng: &mut Rng) {
    let index = number % list.len();
    match rng.u32(..6) {
        0 => (0..25).for_each(|_| list.push(End::Front, &member(number))),
        1 => list.push(End::Back, b"new"),
        2 => list.insert(index, &member(number)),
        3 => list.replace(index, b"new"),
        4 => list.remove(index..list.len().min(index + 45)),
        _ => list.remove(0..list.len().min(25)),
    }
}

/// One seeded write to one of the keys, whatever it holds by now.
fn change(store: &Store, rng: &mut Rng, upheavals: u32) {
    let locked = &mut store.lock_all(NOW);
    let key = &key(store, 0, NAMES[rng.usize(..NAMES.len())]);
    let number = rng.usize(..MEMBERS * 11 / 10);
    let name = &member(number);
    if rng.u32(..1000) < upheavals {
        let spaces = [0, 1].map(|db| store.database(db).unwrap());
        match rng.u32(..20) {
            0..8 => _ = locked.rename(key, &self::key(store, rng.usize(..2), "moved")).unwrap(),
            8..11 => _ = locked.set_deadline(key, rng.bool().then_some(LATER + 7)).unwrap(),
            11..13 => _ = locked.copy(key, &self::key(store, 0, "moved")).unwrap(),
            13..15 => _ = locked.remove(key),
            15..17 => locked.put(key, b"replaced", None).unwrap(),
            17..19 => locked.swap(spaces[0], spaces[1]),
            _ => drop(locked.flush(&spaces[..1])),
        }
        return;
    }
    let Some(entry) = locked.peek(key) else { return };
    match entry.value() {
        Value::Text(_) => {
            let start = rng.usize(..TEXT + 100);
            let changed = start..start + rng.usize(..40_000).min(TEXT + 100 - start);
            let fill = |text: &mut [u8]| text[changed.clone()].fill(255);
            locked.edit_text_within(key, changed.end, [changed.clone()], fill).unwrap();
        }
        Value::Filter(_) if number.is_multiple_of(50) => {
            let refill = |filter: &mut Filter| {
                let mut copy = filter.clone();
                (0..50).for_each(|number| add_to_filter(&mut copy, &member(MEMBERS + number)));
                let (cursor, chunk) = copy.dump(1).unwrap().unwrap();
                filter.load_chunk(cursor, &chunk).unwrap();
            };
            locked.edit_filter(key, refill);
        }
        Value::Filter(_) => _ = locked.edit_filter(key, |filter| add_to_filter(filter, name)),
        Value::Collection(Kind::Hash) => edit(locked, key, |hash: &mut Hash| match rng.u32(..5) {
            0 => _ = hash.remove(name),
            1 => _ = hash.insert(name, b"new"),
            2 => hash.update(name, b"updated"),
            3 => hash.set_deadline(name, rng.bool().then_some(LATER - 5)),
            _ => _ = hash.remove_expired(LATER + 500, 2),
        }),
        Value::Collection(Kind::Set) => {
            edit(locked, key, |set: &mut Set| {
                _ = if rng.bool() { set.insert(name) } else { set.remove(name) }
            });
        }
        Value::Collection(Kind::SortedSet) => edit(locked, key, |set: &mut SortedSet| match rng.u32(..100) {
            0 => set.remove_range(0..set.view().len()),
            1..10 => set.remove_range(0..set.view().len().min(3)),
            10..50 => _ = set.remove(name),
            _ => _ = set.insert(name, rng.f64()),
        }),
        Value::Collection(Kind::List) => edit(locked, key, |list: &mut List| change_list(list, number, rng)),
        Value::Collection(Kind::Stream) => {
            edit(locked, key, |stream: &mut Stream| change_stream(stream, number, rng))
        }
    }
}

fn digest(entry: Entry) -> u64 {
    fn sorted<T: Ord>(elements: impl Iterator<Item = T>) -> Vec<T> {
        let mut elements: Vec<_> = elements.collect();
        elements.sort();
        elements
    }
    let out = &mut DefaultHasher::new();
    entry.deadline().hash(out);
    match entry.value() {
        Value::Text(_) => entry.shared_text().hash(out),
        Value::Filter(filter) => filter::pieces(filter).for_each(|piece| piece.hash(out)),
        Value::Collection(Kind::Hash) => {
            entry.with_view::<Hash, _>(|hash| sorted(hash.with_deadlines()).hash(out)).unwrap()
        }
        Value::Collection(Kind::Set) => sorted(entry.view::<Set>().unwrap().iter()).hash(out),
        Value::Collection(Kind::List) => entry.view::<List>().unwrap().iter().for_each(|item| item.hash(out)),
        Value::Collection(Kind::SortedSet) => {
            entry
                .view::<SortedSet>()
                .unwrap()
                .iter()
                .for_each(|(name, score)| (name, score.to_bits()).hash(out));
        }
        Value::Collection(Kind::Stream) => {
            let stream = entry.view::<Stream>().unwrap();
            (u128::from(stream.log.last_id), stream.log.len()).hash(out);
            for entry in stream.log.iter_from(Id::MIN) {
                (u128::from(entry.id), format!("{:?}", entry.items().1.collect::<Vec<_>>())).hash(out);
            }
            for (name, group) in stream.groups() {
                for (&id, pending) in group.pending() {
                    (name, u128::from(id), &pending.consumer, pending.delivered_at, pending.deliveries)
                        .hash(out);
                }
                for consumer in group.consumers() {
                    (&consumer.name, consumer.seen_at, format!("{:?}", consumer.pending())).hash(out);
                }
            }
        }
    }
    out.finish()
}

fn model_of(store: &Store) -> BTreeMap<(usize, String), u64> {
    let locked = store.lock_all(NOW);
    let mut model = BTreeMap::new();
    for db in 0..2 {
        for entry in locked.entries(&[store.database(db).unwrap()]) {
            model.insert((db, entry.key().escape_ascii().to_string()), digest(entry));
        }
    }
    model
}

fn begin(store: &Arc<Store>, file: &SnapshotFile) -> (Arc<SnapshotWriter>, Snapshot) {
    let target = File::create(file.path()).unwrap();
    let writer = Arc::new(SnapshotWriter::new(target, &file.folder, store.budget(), "7.4.0", NOW).unwrap());
    let snapshot = store.snapshot(writer.clone(), NOW).unwrap();
    (writer, snapshot)
}

fn load_model(file: &SnapshotFile) -> BTreeMap<(usize, String), u64> {
    let shield = Shield::builder(Arc::new(Store::new(&StoreOptions::default()))).start().unwrap();
    let options = LoadOptions {
        unsupported: Unsupported::Refuse,
        existing: Existing::Refuse,
        add_library: &|_| Ok(()),
    };
    load(&Saver::default(), &shield, file, options).unwrap();
    model_of(shield.store())
}

#[test]
fn a_snapshot_holds_large_values_as_they_were_whatever_is_done_to_them() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _inside = runtime.enter();
    let folder = tempfile::tempdir().unwrap();
    let file = SnapshotFile::new(folder.path().into(), "dump.rdb".into());
    for (seed, (writes_a_step, upheavals)) in
        [(0, 0), (1, 0), (8, 0), (2, 30), (4, 300)].into_iter().enumerate()
    {
        let rng = &mut Rng::with_seed(seed as u64);
        let store = filled_store(rng);
        // One that is given up leaves nothing in the way of the next.
        let (writer, mut snapshot) = begin(&store, &file);
        (0..20).for_each(|_| change(&store, rng, 0));
        snapshot.advance();
        drop((writer, snapshot));
        (0..5).for_each(|_| change(&store, rng, 0));

        let model = model_of(&store);
        let pending = store.budget().held(Purpose::Pending);
        let (writer, mut snapshot) = begin(&store, &file);
        let mut spare = Vec::new();
        let mut steps = 0;
        loop {
            (0..writes_a_step).for_each(|_| change(&store, rng, upheavals));
            if !snapshot.advance() {
                break;
            }
            writer.drain(&mut spare).unwrap();
            steps += 1;
        }
        assert!(writes_a_step > 0 || steps > 250, "large values took only {steps} steps");
        assert!(store.budget().held(Purpose::Pending) - pending < 7 << 19, "a save takes three buffers");
        writer.finish(&mut spare, || Ok(())).unwrap();
        drop((writer, snapshot));
        assert_eq!(store.budget().held(Purpose::Pending), pending);
        store.validate();
        assert_eq!(load_model(&file), model, "seed {seed}");
    }
}
