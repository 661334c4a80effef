//! Answering a read from memory: a value, a stale copy, a null, the gate, or a remembered failure.

use bytes::Bytes;
use std::sync::atomic::Ordering::Relaxed;
use tidewall_store::{Entry, Key, Locked, NegativeEntry};

use super::{LONGEST_KEY, Source};
use crate::api::{ReadError, ReadOutcome, Served};
use crate::origin::Reason;
use crate::runtime::{bytes_of, millis};

/// Why memory has no answer.
#[derive(Debug)]
pub enum Miss {
    NeedsLoad,
    Failed(ReadError),
}

/// A value that a read has found without a load.
#[derive(Clone, Copy)]
pub enum ValueRef<'a> {
    Stored(Entry<'a>),
    /// The loader's [empty value](crate::Loader::empty_value), for a key that the gate rejects.
    Empty(&'a Bytes),
}

/// What memory says of a key that has no fresh value.
pub(super) enum Fallback {
    /// The stale copy may be served.
    Stale,
    Null,
    Gated,
    Failed(ReadError),
    Unknown,
}

/// For the server: see [`internal`](crate::internal).
#[doc(hidden)]
impl Source {
    /// Gives the value to `take`, or finds the key absent. It may begin a load in the background, but never
    /// one that the caller must wait for.
    #[inline(always)]
    pub fn read<T>(
        &self,
        locked: &mut Locked,
        key: &Key,
        take: impl FnOnce(ValueRef) -> T,
    ) -> Result<Option<T>, Miss> {
        self.read_served(locked, key, take).map(|(value, _)| value)
    }

    /// Starts loading what the gate would look at, for a key that seems to have no value.
    #[inline]
    pub fn prefetch_gate(&self, key: &[u8]) {
        if let Some(gate) = &*self.gate.load() {
            gate.prefetch(key);
        }
    }

    /// Whether [`read`](Self::read) would ask for a load. It counts nothing and begins nothing.
    pub fn needs_load(&self, locked: &mut Locked, key: &Key) -> bool {
        self.stream.is_behind(locked.now())
            || locked.peek(key).is_none() && matches!(self.fallback(locked, key), Fallback::Unknown)
    }

    /// What [`read`](Self::read) would answer, unless it would ask for a load. It counts nothing and begins nothing.
    pub fn peek_answer(&self, locked: &mut Locked, key: &Key) -> Option<Result<Option<Bytes>, ReadError>> {
        if self.stream.is_behind(locked.now()) {
            return None;
        }
        if let Some(entry) = locked.peek(key) {
            return bytes_of(entry).map(|value| Ok(Some(value)));
        }
        match self.fallback(locked, key) {
            Fallback::Unknown => None,
            Fallback::Gated if !self.enter_gated(key) => None,
            Fallback::Stale => {
                let copy = self.copy_for_outage(locked, key).unwrap_or(*key);
                take_resident(locked, &copy, bytes_of)?.map(|value| Ok(Some(value)))
            }
            Fallback::Null => Some(Ok(None)),
            Fallback::Gated => Some(Ok(self.lane.empty_value(key.bytes()))),
            Fallback::Failed(error) => Some(Err(error)),
        }
    }
}

impl Source {
    #[inline(always)]
    pub(crate) fn read_served<T>(
        &self,
        locked: &mut Locked,
        key: &Key,
        take: impl FnOnce(ValueRef) -> T,
    ) -> Result<(Option<T>, Served), Miss> {
        let now = locked.now();
        if self.stream.is_behind(now) {
            // Beginning the load catches up first, and may then find that memory has an answer.
            return Err(Miss::NeedsLoad);
        }
        let Some(entry) = locked.read(key) else { return self.read_without_value(locked, key, take) };
        let is_ending = self.refreshes_ahead.load(Relaxed) && is_in_last_quarter(&entry, now);
        let taken = take(ValueRef::Stored(entry));
        if is_ending {
            self.load_in_background(locked, key, Reason::Refresh);
        }
        Ok((Some(taken), Served::Hit))
    }

    #[inline(never)]
    fn read_without_value<T>(
        &self,
        locked: &mut Locked,
        key: &Key,
        take: impl FnOnce(ValueRef) -> T,
    ) -> Result<(Option<T>, Served), Miss> {
        let (outcome, answer) = match self.fallback(locked, key) {
            Fallback::Unknown => return Err(Miss::NeedsLoad),
            Fallback::Stale => {
                self.load_in_background(locked, key, Reason::Refresh);
                let copy = self.copy_for_outage(locked, key).unwrap_or(*key);
                let value = take_resident(locked, &copy, |entry| take(ValueRef::Stored(entry)));
                (ReadOutcome::Stale, (value, Served::Stale))
            }
            Fallback::Null => (ReadOutcome::Null, (None, Served::Null)),
            Fallback::Gated => {
                if self.gate.load().as_ref().is_some_and(|gate| gate.is_audit_due(locked.now())) {
                    self.load_in_background(locked, key, Reason::Audit);
                }
                let value = self.lane.empty_value(key.bytes()).map(|value| take(ValueRef::Empty(&value)));
                (ReadOutcome::Gated, (value, Served::Gated))
            }
            Fallback::Failed(error) => {
                self.counters.add_error(&error);
                return Err(Miss::Failed(error));
            }
        };
        self.counters.add(outcome);
        Ok(answer)
    }

    pub(super) fn fallback(&self, locked: &mut Locked, key: &Key) -> Fallback {
        if key.bytes().len() > LONGEST_KEY {
            return Fallback::Failed(self.origin().down("the key is longer than 16 MiB"));
        }
        if self.is_strict()
            && self.keeps_nothing()
            && let Some(cause) = self.barrier.as_ref().and_then(|barrier| barrier.failure())
        {
            return Fallback::Failed(self.origin().down(&*cause));
        }
        let overdue = overdue(locked, key);
        let is_trusted = self.stream.is_trusted();
        if is_trusted
            && overdue.is_some_and(|overdue| overdue <= millis(self.options.load().stale_while_revalidate))
        {
            return Fallback::Stale;
        }
        let may_be_gated = is_trusted && overdue.is_none();
        let has_note = locked.negative_entry(key).is_some();
        let is_observed = locked.is_observed();
        let has_copy = has_note && self.copy_for_outage(locked, key).is_some();
        match has_note.then(|| locked.negative_entry(key)).flatten() {
            Some((NegativeEntry::Null, _)) => Fallback::Null,
            Some((NegativeEntry::Failure(_), _)) if has_copy => Fallback::Stale,
            Some((NegativeEntry::Failure(cause), _)) => {
                Fallback::Failed(self.origin().down(String::from_utf8_lossy(cause)))
            }
            None if may_be_gated && self.gate_rejects(key) && (!is_observed || self.enter_gated(key)) => {
                Fallback::Gated
            }
            None => Fallback::Unknown,
        }
    }

    #[inline]
    fn gate_rejects(&self, key: &Key) -> bool {
        self.gate.load().as_ref().is_some_and(|gate| gate.rejects(key.bytes()))
    }

    /// Lets a change to the key's group reach those who keep the gate's answer. Says whether that answer stands.
    fn enter_gated(&self, key: &Key) -> bool {
        // The group may have changed since the gate was asked, and found the key not yet entered.
        self.stream.membership.try_enter(key.bytes()) && self.gate_rejects(key)
    }

    /// Where the copy is that `stale-if-error` allows to be served.
    pub(super) fn copy_for_outage<'k>(&self, locked: &mut Locked, key: &Key<'k>) -> Option<Key<'k>> {
        let (copy, overdue) = match overdue(locked, key) {
            Some(overdue) => (*key, overdue),
            None => self.set_aside_copy(locked, key)?,
        };
        (overdue <= millis(self.options.load().stale_if_error)).then_some(copy)
    }

    /// The key's value from before a channel was lost, and for how many milliseconds it has counted as expired.
    pub(super) fn set_aside_copy<'k>(&self, locked: &mut Locked, key: &Key<'k>) -> Option<(Key<'k>, u64)> {
        let (copy, lost_at) = self.stream.aside_key(key)?;
        let past_deadline = if locked.peek(&copy).is_some() { 1 } else { overdue(locked, &copy)? };
        Some((copy, past_deadline.max(locked.now().saturating_sub(lost_at))))
    }

    /// Does nothing while a load is under way or a failure is remembered.
    #[inline(never)]
    fn load_in_background(&self, locked: &mut Locked, key: &Key, reason: Reason) {
        if locked.ticket(key).is_none()
            && locked.negative_entry(key).is_none()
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
fn overdue(locked: &mut Locked, key: &Key) -> Option<u64> {
    let now = locked.now();
    Some(now.saturating_sub(locked.stale(key, false)?.deadline()?).max(1))
}

#[inline(always)]
fn is_in_last_quarter(entry: &Entry, now: u64) -> bool {
    let (Some(deadline), Some(stored_at)) = (entry.deadline(), entry.stored_at()) else { return false };
    deadline - now < deadline.saturating_sub(stored_at) / 4 && !entry.is_provisional()
}
