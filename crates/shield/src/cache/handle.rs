//! What a cache does to its source, once keys and values are bytes.

use std::sync::Arc;

use super::error::printable;
use super::key::KeyFormat;
use super::{Answer, CacheError, KeyWriter, Raw};
use crate::api::{Served, SyncError};
use crate::fleet::LocalCache;
use crate::registry::Shield;
use crate::source::{Loads, Miss, PendingRead, Source};

/// Loads that one call has pending at once. More could fill the origin's queue, and be shed.
pub(super) const KEYS_AT_ONCE: usize = 1000;

pub(super) type Read = Result<Answer<Raw>, CacheError>;

pub(super) struct Handle {
    pub shield: Arc<Shield>,
    pub source: Arc<Source>,
    pub format: KeyFormat,
}

impl Handle {
    /// Memory's answer, or `None` if the key needs a load or a barrier.
    #[inline(always)]
    pub(super) fn read_memory(&self, written: &KeyWriter) -> Option<Read> {
        // One branch for both, since every hit takes it.
        if !written.round_trips() | self.source.is_strict() {
            return self.checked_key(written).err().map(Err);
        }
        if let Err(stopped) = self.check_health() {
            return Some(Err(stopped));
        }
        let store = self.shield.store();
        let now = self.shield.now();
        let key = store.key(self.source.space(), written.text());
        let read = self.source.read_served(&mut store.lock(&[key], now), &key, Raw::of);
        match read {
            // Only a key that fits is ever stored, so a hit need not check.
            Ok((value, served @ Served::Hit)) => Some(Ok(Answer { value, served })),
            _ if !self.source.owns(written.text()) => Some(Err(self.key_error(written))),
            Ok((value, served)) => Some(Ok(Answer { value, served })),
            Err(Miss::Failed(error)) => Some(Err(error.into())),
            Err(Miss::NeedsLoad) => None,
        }
    }

    /// Loads a key that [memory](Self::read_memory) had no answer for.
    pub(super) async fn load(&self, written: &KeyWriter<'_>) -> Read {
        self.pass_barrier().await;
        let pending = self.begin(written, &mut Loads::default())?;
        self.finish(pending).await
    }

    /// Begins all of the loads before it waits for any, so that they can share queries.
    pub(super) async fn read_all(&self, keys: &[KeyWriter<'_>]) -> Vec<Read> {
        self.pass_barrier().await;
        let mut loads = Loads::default();
        let mut begun = Vec::with_capacity(keys.len());
        for key in keys {
            begun.push(match self.read_memory(key) {
                Some(read) => read.map(|answer| PendingRead::Answered(Ok((answer.value, answer.served)))),
                None => self.begin(key, &mut loads),
            });
        }
        drop(loads);
        let mut reads = Vec::with_capacity(keys.len());
        for pending in begun {
            reads.push(match pending {
                Ok(pending) => self.finish(pending).await,
                Err(error) => Err(error),
            });
        }
        reads
    }

    async fn pass_barrier(&self) {
        if let Some(barrier) = self.source.strict_barrier() {
            barrier.pass().await;
        }
    }

    pub(super) async fn sync(&self) -> Result<(), CacheError> {
        if self.source.barrier.is_none() {
            return Err(CacheError::NotFollowed(self.source.name().into()));
        }
        let outcome = self.shield.sync(Some(self.source.origin().name())).await;
        self.check_health()?;
        outcome.map_err(|error| match error {
            SyncError::Origin(cause) => CacheError::Origin(cause),
            _ => CacheError::NotFollowed(self.source.name().into()),
        })
    }

    fn begin(&self, written: &KeyWriter, loads: &mut Loads) -> Result<PendingRead<Raw>, CacheError> {
        self.check_health()?;
        Ok(loads.read(&self.source, &self.source.key(written.text()), Raw::of))
    }

    async fn finish(&self, pending: PendingRead<Raw>) -> Read {
        let (value, served) = pending.finish(|| self.check_health()).await?;
        Ok(Answer { value, served })
    }

    /// Replaces the key's value. If it does not fit the key is invalidated, since its row has changed anyway.
    pub(super) fn put(&self, written: &KeyWriter, value: &[u8]) -> Result<(), CacheError> {
        let key = self.source.key(self.checked_key(written)?);
        let mut locked = self.source.lock_key(&key);
        let deadline = self.source.deadline(locked.now());
        self.source.announce(&mut locked, &key);
        locked.put(&key, value, deadline).map_err(|_| {
            locked.remove(&key);
            CacheError::TooLarge { key: printable(key.bytes()) }
        })
    }

    pub(super) fn invalidate(&self, written: &KeyWriter) -> Result<(), CacheError> {
        self.shield.invalidate(self.source.options().db, self.checked_key(written)?);
        Ok(())
    }

    /// Stands for a changed key in [`published`](Self::published).
    pub(super) fn digest_of(&self, written: &KeyWriter) -> Option<u64> {
        self.shield.digest_of(self.source.options().db, written.text())
    }

    /// Waits until the changes of these keys, and of the whole cache, have reached the shared tier, if there is one.
    pub(super) async fn published(&self, digests: &[u64]) -> Result<(), CacheError> {
        let outcome = self.shield.changes_sent().await.and_then(|()| self.shield.check_delivered(digests));
        self.check_health()?;
        outcome.map_err(CacheError::Unpublished)
    }

    #[inline(always)]
    pub(super) fn check_health(&self) -> Result<(), CacheError> {
        self.shield.fault().map_or(Ok(()), |fault| Err(CacheError::Stopped(fault.into())))
    }

    pub(super) fn checked_key<'a>(&self, written: &'a KeyWriter) -> Result<&'a [u8], CacheError> {
        self.check_health()?;
        let fits = written.round_trips() && self.source.owns(written.text());
        if fits { Ok(written.text()) } else { Err(self.key_error(written)) }
    }

    #[cold]
    fn key_error(&self, written: &KeyWriter) -> CacheError {
        CacheError::Key { key: printable(written.text()), pattern: self.source.pattern().to_string() }
    }
}
