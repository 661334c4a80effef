//! The store's locks under many seeded schedules of a few threads. Shuttle also fails a test on any deadlock.
//!
//! `cargo test -p tidewall-store --features shuttle --test interleavings`

use std::sync::Arc;
use std::time::Duration;

use tidewall_store::sync::atomic::Ordering::SeqCst;
use tidewall_store::sync::atomic::{AtomicBool, AtomicU8};
use tidewall_store::sync::{explore, thread};
use tidewall_store::{
    Entry, Fill, Key, Locked, Placement, Policy, Purpose, Recorder, SpaceId, Store, StoreOptions, Ticket,
};

const KB: usize = 1 << 10;
const NOW: u64 = 1_800_000_000_000;

/// A store of two shards.
fn new_store() -> Store {
    let mut options = StoreOptions::default();
    options.threads = 2;
    options.seed = Some(1);
    options.tuning.limit = Some(8 << 20);
    Store::new(&options)
}

/// A key in each shard.
fn two_keys(store: &Store, space: SpaceId) -> [Key<'static>; 2] {
    let first = store.key(space, b"first");
    let locked = store.lock(&[first], NOW);
    let mut others = b"abcdefghijklmnop".chunks(1).map(|name| store.key(space, name));
    [first, others.find(|key| !locked.holds(key)).unwrap()]
}

fn number(locked: &mut Locked, key: &Key) -> Option<u8> {
    Some(locked.peek(key)?.text()?[0])
}

fn add(locked: &mut Locked, key: &Key, amount: i8) {
    let sum = number(locked, key).unwrap_or(0).wrapping_add_signed(amount);
    locked.put(key, &[sum], None).unwrap();
}

struct Load(&'static [u8]);

impl Ticket for Load {
    fn key(&self) -> &[u8] {
        self.0
    }
}

/// Loads the row as a source does: the ticket first, then the query with no lock held, then the fill.
fn load(store: &Store, key: &Key<'static>, row: &AtomicU8) {
    let ticket = Arc::new(Load(key.bytes()));
    store.lock(&[*key], NOW).issue(key, ticket.clone());
    let text = &[row.load(SeqCst)];
    let fill = Fill::Value { text, kind: None, deadline: None, provisional: false };
    store.lock(&[*key], NOW).fill(key, &*ticket, fill);
}

#[test]
fn an_invalidated_value_never_comes_back() {
    let invalidations: [fn(&Store, &Key); 3] = [
        |store, key| _ = store.lock(&[*key], NOW).remove(key),
        |store, key| store.lock(&[*key], NOW).put(key, &[2], None).unwrap(),
        |store, key| drop(store.lock_all(NOW).flush(&[key.space()])),
    ];
    for invalidate in invalidations {
        explore(move || {
            let store = new_store();
            let key = store.key(store.add_source(0, Duration::ZERO).unwrap(), b"row");
            let row = AtomicU8::new(1);
            let cached = || number(&mut store.lock(&[key], NOW), &key);
            thread::scope(|scope| {
                scope.spawn(|| load(&store, &key, &row));
                scope.spawn(|| load(&store, &key, &row));
                row.store(2, SeqCst);
                invalidate(&store, &key);
                assert_ne!(cached(), Some(1), "the old row came back");
            });
            assert_ne!(cached(), Some(1), "the old row came back");
        });
    }
}

#[test]
fn an_answer_from_before_an_invalidation_has_an_old_stamp() {
    explore(|| {
        let store = new_store();
        let key = store.key(store.add_source(0, Duration::ZERO).unwrap(), b"row");
        let row = AtomicU8::new(1);
        let is_invalidated = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                row.store(2, SeqCst);
                store.lock(&[key], NOW).remove(&key);
                is_invalidated.store(true, SeqCst);
            });
            let stamp = store.stamp(&key);
            let answer = row.load(SeqCst);
            let _locked = store.lock(&[key], NOW);
            if is_invalidated.load(SeqCst) && answer == 1 {
                assert_ne!(store.stamp(&key), stamp);
            }
        });
    });
}

#[test]
fn a_transaction_is_never_seen_half_done() {
    explore(|| {
        let store = new_store();
        let keys @ [from, to] = two_keys(&store, store.database(0).unwrap());
        add(&mut store.lock(&[from], NOW), &from, 10);
        add(&mut store.lock(&[to], NOW), &to, 0);
        let balances = || {
            let mut locked = store.lock(&keys, NOW);
            keys.map(|key| number(&mut locked, &key).unwrap())
        };
        let transfer_as_owner = || {
            let _owner = store.exclusively();
            add(&mut store.lock(&[from], NOW), &from, -1);
            add(&mut store.lock(&[to], NOW), &to, 1);
        };
        thread::scope(|scope| {
            scope.spawn(transfer_as_owner);
            scope.spawn(transfer_as_owner);
            scope.spawn(|| {
                let mut locked = store.lock(&[to, from], NOW);
                add(&mut locked, &from, -1);
                locked.end_command();
                add(&mut locked, &to, 1);
            });
            for _ in 0..2 {
                assert_eq!(balances().iter().sum::<u8>(), 10, "a transfer was seen half done");
            }
        });
        assert_eq!(balances(), [7, 3]);
    });
}

#[test]
fn no_other_thread_is_inside_a_command_while_the_store_is_owned() {
    explore(|| {
        let store = new_store();
        let commands_running = AtomicU8::new(0);
        let run_command = |key| {
            let _locked = store.lock(&[key], NOW);
            commands_running.fetch_add(1, SeqCst);
            commands_running.fetch_sub(1, SeqCst);
        };
        let [first, second] = two_keys(&store, store.database(0).unwrap());
        thread::scope(|scope| {
            scope.spawn(|| run_command(first));
            scope.spawn(|| run_command(second));
            let _owner = store.exclusively();
            for _ in 0..2 {
                assert_eq!(commands_running.load(SeqCst), 0, "a command ran beside the owner");
            }
        });
    });
}

#[test]
fn eviction_across_shards_does_not_deadlock() {
    explore(|| {
        let store = new_store();
        let mut tuning = store.tuning();
        tuning.policy = Policy::AllKeysLru;
        tuning.limit = Some(100 * KB);
        store.tune(tuning);
        // One key in each shard. Both fit only while they are small, so each write needs the other shard's.
        let keys @ [first, second] = two_keys(&store, store.database(0).unwrap());
        for key in keys {
            store.lock(&[key], NOW).put(&key, &vec![0; 40 * KB], None).unwrap();
        }
        // It is refused if the other shard stays busy.
        let grow = |key: Key| _ = store.lock(&[key], NOW).put(&key, &vec![1; 80 * KB], None);
        thread::scope(|scope| {
            scope.spawn(|| grow(first));
            scope.spawn(|| grow(second));
            scope.spawn(|| drop(store.reserve(Purpose::Clients, 60 * KB, NOW)));
            let _owner = store.exclusively();
            let _overdraft = store.overdraft(NOW);
            store.tune(tuning);
            store.lock(&[first], NOW).put(&first, &vec![2; 80 * KB], None).expect("the overdraft has room");
        });
        store.validate();
        while store.trim(NOW) {}
        assert!(store.budget().used() <= 100 * KB);
    });
}

#[derive(Default)]
struct Count(AtomicU8);

impl Recorder for Count {
    fn record(&self, _: Placement, _: Entry) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[test]
fn a_space_is_removed_beside_a_snapshot_and_an_owner_that_adds_one() {
    explore(|| {
        let store = Arc::new(new_store());
        let retired = store.add_source(0, Duration::ZERO).unwrap();
        for key in two_keys(&store, retired) {
            add(&mut store.lock(&[key], NOW), &key, 1);
        }
        let recorded = Arc::<Count>::default();
        let mut snapshot = store.snapshot(recorded.clone(), NOW).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| drop(store.remove_space(retired)));
            scope.spawn(|| {
                let _owner = store.exclusively();
                let added = store.add_source(1, Duration::ZERO).unwrap();
                assert_eq!(store.lock_all(NOW).census(&[added]).keys, 0);
            });
            while snapshot.advance() {}
        });
        drop(snapshot);
        assert_eq!(recorded.0.load(SeqCst), 2);
        assert_eq!(store.spaces_of(0).len(), 1);
        assert_eq!(store.spaces_of(1).len(), 2);
        assert_eq!(store.budget().used(), 0);
    });
}
