//! Answering a read from memory: a value, a stale copy, a null, the gate, or a remembered failure.

use bytes::Bytes;
use tidewall_store::{Entry, Key, Locked, Note};

use super::status::Count;
use super::{LONGEST_KEY, Source};
use crate::ReadError;
use crate::clock::millis;
use crate::flight::Reason;

/// Why memory has no answer.
#[derive(Debug)]
pub enum Miss {
    NeedsLoad,
    Failed(ReadError),
}

/// Where an answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Served {
    /// A fresh value in memory.
    Hit,
    /// A copy past its TTL, while it is refreshed or because the load failed.
    Stale,
    /// A remembered absence.
    Null,
    /// The gate knows that there is no such key.
    Gated,
    /// A load that this read began, whatever was found.
    Loaded,
    /// A load that was already under way.
    Joined,
}

/// What memory says of a key that has no fresh value.
pub(super) enum Standing {
    /// The stale copy may be served.
    Stale,
    Null,
    Gated,
    Failed(ReadError),
    Unknown,
}

impl Source {
    /// Gives the value to `take`, or finds the key absent. It may begin a load in the background, but never
    /// one that the caller must wait for.
    #[doc(hidden)]
    #[inline(always)]
    pub fn read<T>(
        &self,
        locked: &mut Locked,
        key: &Key,
        take: impl FnOnce(Entry) -> T,
    ) -> Result<Option<T>, Miss> {
        self.read_served(locked, key, take).map(|(value, _)| value)
    }

    #[inline(always)]
    pub(crate) fn read_served<T>(
        &self,
        locked: &mut Locked,
        key: &Key,
        take: impl FnOnce(Entry) -> T,
    ) -> Result<(Option<T>, Served), Miss> {
        let now = locked.now();
        if self.is_behind(now) {
            // Beginning the load catches up first, and may then find that memory has an answer.
            return Err(Miss::NeedsLoad);
        }
        let Some(entry) = locked.read(key) else { return self.read_without_value(locked, key, take) };
        let is_ending = self.options.refresh_ahead && is_in_last_quarter(&entry, now);
        let taken = take(entry);
        if is_ending {
            self.load_in_background(locked, key, Reason::Refresh);
        }
        Ok((Some(taken), Served::Hit))
    }

    /// Starts loading what the gate would look at, for a key that seems to have no value.
    #[doc(hidden)]
    #[inline]
    pub fn prefetch_gate(&self, key: &[u8]) {
        self.gate.as_ref().inspect(|gate| gate.prefetch(key));
    }

    /// Whether [`read`](Self::read) would ask for a load. It counts nothing and begins nothing.
    #[doc(hidden)]
    pub fn needs_load(&self, locked: &mut Locked, key: &Key) -> bool {
        self.is_behind(locked.now())
            || locked.peek(key).is_none() && matches!(self.standing(locked, key), Standing::Unknown)
    }

    /// What [`read`](Self::read) would answer, unless it would ask for a load. It counts nothing and begins nothing.
    #[doc(hidden)]
    pub fn peek_answer(&self, locked: &mut Locked, key: &Key) -> Option<Result<Option<Bytes>, ReadError>> {
        if self.is_behind(locked.now()) {
            return None;
        }
        let bytes = |entry: Entry| entry.shared_text().or_else(|| entry.bytes().map(Bytes::copy_from_slice));
        if let Some(entry) = locked.peek(key) {
            return bytes(entry).map(|value| Ok(Some(value)));
        }
        match self.standing(locked, key) {
            Standing::Unknown => None,
            Standing::Stale => {
                let copy = self.copy_for_outage(locked, key).unwrap_or(*key);
                take_resident(locked, &copy, bytes)?.map(|value| Ok(Some(value)))
            }
            Standing::Null | Standing::Gated => Some(Ok(None)),
            Standing::Failed(error) => Some(Err(error)),
        }
    }

    #[inline(never)]
    fn read_without_value<T>(
        &self,
        locked: &mut Locked,
        key: &Key,
        take: impl FnOnce(Entry) -> T,
    ) -> Result<(Option<T>, Served), Miss> {
        let (count, answer) = match self.standing(locked, key) {
            Standing::Unknown => return Err(Miss::NeedsLoad),
            Standing::Stale => {
                self.load_in_background(locked, key, Reason::Refresh);
                let copy = self.copy_for_outage(locked, key).unwrap_or(*key);
                (Count::Stale, Ok((take_resident(locked, &copy, take), Served::Stale)))
            }
            Standing::Null => (Count::Null, Ok((None, Served::Null))),
            Standing::Gated => {
                if self.gate.as_ref().is_some_and(|gate| gate.is_audit_due(locked.now())) {
                    self.load_in_background(locked, key, Reason::Audit);
                }
                (Count::Gated, Ok((None, Served::Gated)))
            }
            Standing::Failed(error) => (Count::Failed, Err(Miss::Failed(error))),
        };
        self.counters.add(count);
        answer
    }

    pub(super) fn standing(&self, locked: &mut Locked, key: &Key) -> Standing {
        if key.bytes().len() > LONGEST_KEY {
            return Standing::Null;
        }
        let overdue = overdue(locked, key);
        let is_trusted = self.is_trusted();
        if is_trusted && overdue.is_some_and(|overdue| overdue <= millis(self.options.stale_while_revalidate))
        {
            return Standing::Stale;
        }
        let may_be_gated = is_trusted && overdue.is_none();
        let has_note = locked.note(key).is_some();
        let has_copy = has_note && self.copy_for_outage(locked, key).is_some();
        match has_note.then(|| locked.note(key)).flatten() {
            Some((Note::Null, _)) => Standing::Null,
            Some((Note::Failure(_), _)) if has_copy => Standing::Stale,
            Some((Note::Failure(cause), _)) => {
                Standing::Failed(self.origin.down(String::from_utf8_lossy(cause)))
            }
            None if may_be_gated && self.gate.as_ref().is_some_and(|gate| gate.rejects(key.bytes())) => {
                Standing::Gated
            }
            None => Standing::Unknown,
        }
    }

    /// Where the copy is that `stale-if-error` allows to be served.
    pub(super) fn copy_for_outage<'k>(&self, locked: &mut Locked, key: &Key<'k>) -> Option<Key<'k>> {
        let (copy, overdue) = match overdue(locked, key) {
            Some(overdue) => (*key, overdue),
            None => self.set_aside_copy(locked, key)?,
        };
        (overdue <= millis(self.options.stale_if_error)).then_some(copy)
    }

    /// Does nothing while a load is under way or a failure is remembered.
    #[inline(never)]
    fn load_in_background(&self, locked: &mut Locked, key: &Key, reason: Reason) {
        if locked.ticket(key).is_none()
            && locked.note(key).is_none()
            && let Some(flight) = self.issue(locked, key, reason)
        {
            self.submit(vec![flight]);
        }
    }
}

/// Gives `take` the key's value, fresh or stale.
pub(super) fn take_resident<T>(locked: &mut Locked, key: &Key, take: impl FnOnce(Entry) -> T) -> Option<T> {
    match locked.peek(key) {
        Some(entry) => Some(take(entry)),
        None => locked.stale(key, true).map(take),
    }
}

/// How many milliseconds the key's stale copy is past its deadline. It is never 0.
pub(super) fn overdue(locked: &mut Locked, key: &Key) -> Option<u64> {
    let now = locked.now();
    Some(now.saturating_sub(locked.stale(key, false)?.deadline()?).max(1))
}

#[inline(always)]
fn is_in_last_quarter(entry: &Entry, now: u64) -> bool {
    let (Some(deadline), Some(stored_at)) = (entry.deadline(), entry.stored_at()) else { return false };
    deadline - now < deadline.saturating_sub(stored_at) / 4 && !entry.is_provisional()
}
