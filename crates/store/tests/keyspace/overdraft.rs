//! What a transaction or a script may take past the limit.

use tidewall_store::{Policy, Pressure, Purpose};

use crate::rig::{KB, MB, Rig};

const LIMIT: usize = 4 * MB;
const OVERDRAFT: usize = 17 * MB;

fn pressure(rig: &Rig) -> Pressure {
    rig.store.overdraft(rig.now).pressure()
}

#[test]
fn nothing_is_refused_until_the_overdraft_is_used_up() {
    let rig = Rig::limited(Policy::NoEviction, LIMIT);
    assert_eq!(pressure(&rig), Pressure::HasRoom);
    rig.fill_up("plain", 100, None);
    assert_eq!(pressure(&rig), Pressure::Full);
    {
        let overdraft = rig.store.overdraft(rig.now);
        assert_eq!(overdraft.bytes(), OVERDRAFT);
        rig.fill_up("atomic", KB, None);
    }
    assert!((LIMIT + OVERDRAFT - 256 * KB..=LIMIT + OVERDRAFT).contains(&rig.used()));
    assert_eq!(pressure(&rig), Pressure::Overdrawn);
    assert!(rig.put("after", 5000, None).is_err());
}

#[test]
fn nothing_is_evicted_until_the_next_one_begins() {
    let mut rig = Rig::sharded(Policy::AllKeysLfu, LIMIT);
    rig.fill("plain", 0..8000, KB, None);
    {
        let overdraft = rig.store.overdraft(rig.now);
        assert_eq!(overdraft.pressure(), Pressure::HasRoom);
        let evicted = rig.stats().evicted;
        (0..8000).for_each(|number| rig.put(&format!("atomic:{number}"), KB, None).unwrap());
        assert!(!rig.store.trim(rig.now));
        assert_eq!(rig.stats().evicted, evicted);
    }
    assert_eq!(pressure(&rig), Pressure::HasRoom);
    assert!(rig.used() <= LIMIT);
}

#[test]
fn expired_keys_do_not_make_the_store_full() {
    let mut rig = Rig::limited(Policy::NoEviction, LIMIT);
    rig.fill_up("brief", 100, Some(10));
    rig.now += 11;
    assert_eq!(pressure(&rig), Pressure::HasRoom);
}

#[test]
fn an_overdraft_is_for_its_own_thread_and_store() {
    let rig = Rig::limited(Policy::NoEviction, LIMIT);
    let other = Rig::limited(Policy::NoEviction, LIMIT);
    let _overdraft = rig.store.overdraft(rig.now);
    assert!(other.put("large", LIMIT, None).is_err());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert!(rig.put("large", LIMIT, None).is_err());
            let _overdraft = rig.store.overdraft(rig.now);
            assert!(rig.put("large", LIMIT, None).is_ok());
        });
    });
    assert!(rig.put("second", LIMIT, None).is_ok(), "the other thread closed only its own");
}

#[test]
fn a_reservation_under_an_overdraft_takes_no_lock() {
    let mut rig = Rig::sharded(Policy::AllKeysLru, LIMIT);
    rig.fill("plain", 0..2000, KB, None);
    let _overdraft = rig.store.overdraft(rig.now);
    let locked = rig.store.lock_all(rig.now);
    assert!(rig.store.reserve(Purpose::Pending, OVERDRAFT, rig.now).is_ok());
    assert!(rig.store.reserve(Purpose::Pending, LIMIT + OVERDRAFT - MB, rig.now).is_err());
    assert_eq!(locked.stats().evicted, 0);
}
