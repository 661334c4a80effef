//! A source in a fleet: what it tells the other nodes, and what it does when they tell it something.
//!
//! A load first looks in the shared tier ([`lookup`]), holding nothing of the origin's. If that has no answer it
//! queues for the origin as on a lone node, and takes its lock only when its query can begin ([`turn`]).

mod cover;
mod listing;
mod lookup;
mod turn;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tidewall_store::{Key, Locked};
use xxhash_rust::xxh3::xxh3_64;

use self::cover::Cover;
pub(super) use self::listing::WarmListing;
use self::lookup::Lookups;
pub(crate) use self::turn::Turn;
use super::inbox::{Flush, Link};
use super::{Declaration, Source};
use crate::Continuity;
use crate::clock::millis;
use crate::fleet::entry::{self, Answer, Stamp};
use crate::fleet::generation::{Generation, Token};
use crate::fleet::message::Notice;
use crate::fleet::outbox::{Change, ChangeKind};
use crate::fleet::{Fleet, Progress, names};

/// How long a load waits for one call to the tier: a third of the origin's timeout, within these bounds.
const PATIENCE: std::ops::RangeInclusive<Duration> = Duration::from_millis(50)..=Duration::from_secs(1);

pub(super) struct Shared {
    fleet: Arc<Fleet>,
    /// Also the variant under which its records are kept.
    fingerprint: u64,
    generation: Mutex<Generation>,
    /// Whether every message is being heard.
    has_joined: AtomicBool,
    cover: Mutex<Cover>,
    lookups: Lookups,
}

/// What this node did to a key, or learned of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Deed {
    Written,
    Deleted,
    Shortened,
    Prolonged,
    /// The change stream reported it, as every node's will.
    Followed,
}

/// Whether a load can use the tier.
enum Access {
    Open(Stamp),
    /// It will be able to in a round trip or two.
    Soon,
    Closed,
}

impl Shared {
    pub(super) fn new(fleet: Arc<Fleet>, declared: &Declaration) -> Self {
        let Declaration { name, pattern, options, loader, stream, .. } = declared;
        let mut definition = vec![entry::VERSION, u8::from(loader.gives_hashes())];
        let own = if options.fingerprint == 0 { loader.fingerprint() } else { options.fingerprint };
        for number in [own, options.ttl.map_or(u64::MAX, millis), millis(options.null_ttl)] {
            definition.extend(number.to_le_bytes());
        }
        definition.extend(format!("{name}\0{pattern}").bytes());
        Self {
            fleet,
            fingerprint: xxh3_64(&definition),
            generation: Mutex::default(),
            has_joined: AtomicBool::new(false),
            cover: Mutex::new(Cover::new(stream.as_ref().is_some_and(|stream| stream.has_feed()))),
            lookups: Lookups::default(),
        }
    }

    fn stamp(&self) -> Option<Stamp> {
        let generation = self.generation.lock().current().filter(|_| self.has_joined.load(Relaxed))?;
        Some(Stamp { fingerprint: self.fingerprint, generation })
    }
}

impl Source {
    /// Call it no later than the key is changed in memory, so that any later load of it finds it in the outbox.
    pub(super) fn tell_fleet(&self, key: &Key, deed: Deed) {
        let Some(shared) = &self.shared else { return };
        let name = names::value(self.options.db, key.bytes());
        let digest = names::digest(&name);
        let change = Change {
            name,
            key_len: key.bytes().len(),
            db: self.options.db,
            space: self.space,
            settle: self.origin.limits().settle,
            kind: match deed {
                _ if !shared.has_joined.load(Relaxed) => ChangeKind::Removal,
                Deed::Written => ChangeKind::Write,
                Deed::Shortened => ChangeKind::SoonerDeadline,
                Deed::Prolonged => ChangeKind::LaterDeadline,
                Deed::Deleted | Deed::Followed => ChangeKind::Removal,
            },
            is_news: deed != Deed::Followed,
        };
        if !shared.fleet.outbox.push(change) {
            self.owe_generation(deed != Deed::Followed);
        }
        self.wake(&[digest]);
    }

    /// Stops using the tier until it has a new generation from this node, which empties the other nodes.
    pub(crate) fn owe_generation(&self, rows_may_be_new: bool) {
        if let Some(shared) = &self.shared {
            shared.generation.lock().owe(rows_may_be_new);
            shared.fleet.outbox.mark();
        }
    }

    pub(crate) fn generation(&self) -> MutexGuard<'_, Generation> {
        self.shared().generation.lock()
    }

    /// Tells a fleet that the key's value is getting this deadline, and says whether there is a fleet. Call it under the
    /// lock that then sets it. If this node has no value, the others drop theirs.
    #[doc(hidden)]
    pub fn announce_deadline(&self, locked: &mut Locked, key: &Key, deadline: Option<u64>) -> bool {
        if self.shared.is_none() {
            return false;
        }
        let deed = match locked.peek(key).map(|entry| entry.deadline().unwrap_or(u64::MAX)) {
            Some(old) if deadline.is_none_or(|new| new >= old) => Deed::Prolonged,
            Some(_) => Deed::Shortened,
            None => Deed::Deleted,
        };
        self.tell_fleet(key, deed);
        true
    }

    /// A value is copied a few times on its way to the tier, so it must be small beside the memory limit.
    pub(super) fn longest_shared(&self) -> usize {
        self.store.budget().limit().map_or(usize::MAX, |limit| limit / 32).min(entry::LONGEST_VALUE)
    }

    /// The key's value, if it can be shared. It locks the store.
    pub(crate) fn held_answer(&self, key: &[u8]) -> Option<(Stamp, Answer)> {
        let key = self.key(key);
        let mut locked = self.lock(&key);
        let (stamp, now) =
            (self.shared().stamp().filter(|_| !self.gives_hashes && self.hears_all())?, locked.now());
        let written = locked.peek(&key)?;
        let text = written.text().filter(|text| text.len() <= self.longest_shared())?;
        let value = written.shared_text().unwrap_or_else(|| Bytes::copy_from_slice(text));
        let answer =
            Answer::new(Some(value), written.deadline().map(|deadline| deadline.saturating_sub(now)));
        Some((stamp, answer))
    }

    pub(crate) fn hear(&self, notice: &Notice) {
        match notice {
            Notice::Changed { db, key } if *db == self.options.db && self.pattern.matches(key) => {
                self.hear_change(key)
            }
            Notice::Renewed { token, source } if *source == self.name => {
                self.heed_generation(*token);
                self.shared().fleet.outbox.stir();
            }
            Notice::Released(digests) => self.wake(digests),
            Notice::Asked { question, fingerprint } if *fingerprint == self.shared().fingerprint => {
                self.hear_question(*question);
            }
            Notice::Promised { question } => self.hear_promise(*question),
            Notice::Vouched { question } => self.hear_vouch(*question),
            _ => {}
        }
    }

    fn hear_change(&self, key: &[u8]) {
        self.update_inbox(|inbox, now| inbox.push_key(key, Link::Tier, now));
        self.wake(&[names::digest(&names::value(self.options.db, key))]);
    }

    /// Whether this node's write of the key will reach the tier after all that is there now.
    pub(super) fn will_share_write(&self, key: &Key) -> bool {
        self.shared().fleet.outbox.will_write(&names::value(self.options.db, key.bytes()))
    }

    /// Empties memory if the token is news.
    pub(crate) fn heed_generation(&self, token: Token) {
        let is_news = self.generation().heed(token);
        if is_news {
            self.empty_for_fleet(token.rows_may_be_new());
        }
    }

    pub(crate) fn hear_anything(&self) {
        self.empty_for_fleet(true);
        self.shared().fleet.outbox.stir();
    }

    fn empty_for_fleet(&self, rows_may_be_new: bool) {
        self.generation().doubt();
        self.update_inbox(|inbox, now| inbox.push_flush(Flush { rows_may_be_new, ..Flush::default() }, now));
    }

    /// Begins to trust memory, once the generation is known. The node must be hearing every message.
    pub(crate) fn join_fleet(&self) {
        let shared = self.shared();
        if !shared.has_joined.load(Relaxed) && shared.generation.lock().current().is_some() {
            self.hear_until(Link::Tier, shared.fleet.heard_until.load(Relaxed));
            self.gain_link(Link::Tier, Continuity::Gap);
            shared.has_joined.store(true, Relaxed);
        }
    }

    pub(crate) fn leave_fleet(&self) {
        let shared = self.shared();
        shared.has_joined.store(false, Relaxed);
        shared.generation.lock().doubt();
        self.update_inbox(|inbox, now| inbox.lose(Link::Tier, now));
        shared.lookups.wake_all();
    }

    /// The source is no longer declared.
    pub(super) fn quit_fleet(&self) {
        if let Some(shared) = &self.shared {
            shared.fleet.dismiss(self);
            shared.has_joined.store(false, Relaxed);
            shared.lookups.close();
        }
    }

    fn access(&self, progress: &Progress) -> Access {
        let shared = self.shared();
        if progress.failure().is_some()
            || shared.lookups.is_closed()
            || !self.is_covered()
            || !self.is_followed()
        {
            return Access::Closed;
        }
        match shared.stamp() {
            // The generation may have changed in the silence, or the tier may hold what the feed has yet to report.
            Some(_) if !self.hears_all() => Access::Closed,
            Some(stamp) => Access::Open(stamp),
            None => Access::Soon,
        }
    }

    /// Waits until the tier can be used and has acknowledged an item of the outbox, unless it is closed.
    async fn stamp_after(&self, item: u64) -> Option<Stamp> {
        let verdict = |progress: &Progress| match self.access(progress) {
            Access::Open(stamp) if progress.acknowledged >= item => Some(Some(stamp)),
            Access::Open(_) | Access::Soon => None,
            Access::Closed => Some(None),
        };
        self.shared().fleet.until(verdict).await
    }

    fn patience(&self) -> Duration {
        (self.origin.limits().timeout / 3).clamp(*PATIENCE.start(), *PATIENCE.end())
    }

    fn shared(&self) -> &Shared {
        self.shared.as_ref().expect("only the sources of a fleet come here")
    }
}
