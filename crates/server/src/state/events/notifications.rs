//! Keyspace notifications: what happens to keys, as messages on channels.

use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidewall_store::{Change, Interest, Store};

use super::Events;
use super::channels::Topic;

/// The classes of keyspace notification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Generic,
    String,
    List,
    Set,
    Hash,
    SortedSet,
    Expired,
    Evicted,
    Stream,
    New,
    Miss,
}

/// The letter for each bit: the classes in their order, and then the two kinds of channel.
const LETTERS: &str = "g$lshzxetnmKE";
/// What the letter `A` stands for.
const USUAL: u16 = Class::New.bit() - 1;
const BY_KEY: u16 = Class::Miss.bit() << 1;
const BY_EVENT: u16 = BY_KEY << 1;
const FROM_STORE: u16 =
    Class::Expired.bit() | Class::Evicted.bit() | Class::New.bit() | Class::Hash.bit() | Class::Generic.bit();

impl Class {
    const fn bit(self) -> u16 {
        1 << self as u16
    }
}

#[derive(Default)]
pub(crate) struct Notifications {
    /// Empty unless a kind of channel is chosen.
    chosen: AtomicU16,
    interest: Mutex<Option<Interest>>,
}

impl Notifications {
    pub(crate) fn configure(&self, letters: &str, store: &Store) {
        let bits = |letter| {
            if letter == 'A' { USUAL } else { LETTERS.find(letter).map_or(0, |position| 1 << position) }
        };
        let chosen = letters.chars().map(bits).fold(0, |all, bits| all | bits);
        self.chosen.store(if chosen & (BY_KEY | BY_EVENT) == 0 { 0 } else { chosen }, Relaxed);
        *self.interest.lock() = self.follows_store().then(|| store.interest());
    }

    #[inline(always)]
    pub(crate) fn wants(&self, class: Class) -> bool {
        self.chosen.load(Relaxed) & class.bit() != 0
    }

    #[inline(always)]
    pub(crate) fn follows_store(&self) -> bool {
        self.chosen.load(Relaxed) & FROM_STORE != 0
    }
}

impl Events {
    pub(crate) fn notify_of_change(&self, db: usize, key: &[u8], change: Change) {
        match change {
            Change::Created => self.notify(db, Class::New, "new", key),
            Change::Expired => self.notify(db, Class::Expired, "expired", key),
            Change::PartsExpired => self.notify(db, Class::Hash, "hexpired", key),
            Change::Lapsed => self.notify(db, Class::Generic, "del", key),
            Change::Evicted => self.notify(db, Class::Evicted, "evicted", key),
            _ => {}
        }
    }

    #[inline(always)]
    pub(crate) fn notify(&self, db: usize, class: Class, event: &str, key: &[u8]) {
        if self.notifications.wants(class) {
            self.publish_event(db, event.as_bytes(), key);
        }
    }

    #[inline(never)]
    fn publish_event(&self, db: usize, event: &[u8], key: &[u8]) {
        let chosen = self.notifications.chosen.load(Relaxed);
        let kinds = [(BY_KEY, b"__keyspace@", key, event), (BY_EVENT, b"__keyevent@", event, key)];
        for (bit, prefix, subject, message) in kinds {
            if chosen & bit != 0 && self.channels.has_subscribers() {
                let channel = [prefix, itoa::Buffer::new().format(db).as_bytes(), b"__:", subject].concat();
                self.channels.publish(Topic::Channel, &channel, message);
            }
        }
    }
}
