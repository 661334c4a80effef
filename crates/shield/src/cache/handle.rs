//! What a cache does to its source, once keys and values are bytes.

use std::sync::Arc;

use super::error::shown;
use super::key::Spelling;
use super::{Answer, CacheError, KeyWriter, Raw};
use crate::{Loads, Miss, Served, Shield, Source, Waiter};

/// Loads that one call has pending at once. More could fill the origin's queue, and be shed.
pub(super) const KEYS_AT_ONCE: usize = 1000;

pub(super) type Read = Result<Answer<Raw>, CacheError>;

pub(super) struct Handle {
    pub shield: Arc<Shield>,
    pub source: Arc<Source>,
    pub spelling: Spelling,
}

enum Begun<'a> {
    Answered(Read),
    Loading(Waiter<'a>),
}

impl Handle {
    /// Memory's answer, or `None` if the key needs a load.
    #[inline(always)]
    pub(super) fn read_memory(&self, written: &KeyWriter) -> Option<Read> {
        if !written.is_faithful() {
            return Some(Err(self.misfit(written)));
        }
        if let Err(stopped) = self.check_health() {
            return Some(Err(stopped));
        }
        let store = self.shield.store();
        let (now, key) = (self.shield.now(), store.key(self.source.space(), written.text()));
        let read = self.source.read_served(&mut store.lock(&[key], now), &key, Raw::of);
        match read {
            // Only a key that fits is ever stored, so a hit need not check.
            Ok((value, served @ Served::Hit)) => Some(Ok(Answer { value, served })),
            _ if !self.source.owns(written.text()) => Some(Err(self.misfit(written))),
            Ok((value, served)) => Some(Ok(Answer { value, served })),
            Err(Miss::Failed(error)) => Some(Err(error.into())),
            Err(Miss::NeedsLoad) => None,
        }
    }

    /// Loads a key that [memory](Self::read_memory) had no answer for.
    pub(super) async fn load(&self, written: &KeyWriter<'_>) -> Read {
        let begun = self.begin(written, &mut Loads::default());
        begun.finish(self).await
    }

    /// Begins all of the loads before it waits for any, so that they can share queries.
    pub(super) async fn read_all(&self, keys: &[KeyWriter<'_>]) -> Vec<Read> {
        let mut loads = Loads::default();
        let begin = |key| self.read_memory(key).map_or_else(|| self.begin(key, &mut loads), Begun::Answered);
        let begun = Vec::from_iter(keys.iter().map(begin));
        drop(loads);
        let mut reads = Vec::with_capacity(keys.len());
        for read in begun {
            reads.push(read.finish(self).await);
        }
        reads
    }

    fn begin<'a>(&'a self, written: &KeyWriter, loads: &mut Loads<'a>) -> Begun<'a> {
        loop {
            if let Some(waiter) = loads.begin(&self.source, &self.source.key(written.text())) {
                return Begun::Loading(waiter);
            }
            if let Some(read) = self.read_memory(written) {
                return Begun::Answered(read);
            }
        }
    }

    /// Replaces the key's value. If it does not fit the key is invalidated, since its row has changed anyway.
    pub(super) fn put(&self, written: &KeyWriter, value: &[u8]) -> Result<(), CacheError> {
        let key = self.source.key(self.fitting(written)?);
        let mut locked = self.source.lock(&key);
        let deadline = self.source.deadline(locked.now());
        self.source.announce(&mut locked, &key);
        locked.put(&key, value, deadline).map_err(|_| {
            locked.remove(&key);
            CacheError::TooLarge { key: shown(key.bytes()) }
        })
    }

    pub(super) fn invalidate(&self, written: &KeyWriter) -> Result<(), CacheError> {
        self.shield.invalidate(self.source.options().db, self.fitting(written)?);
        Ok(())
    }

    /// Waits until the invalidations so far have reached the shared tier, if there is one.
    pub(super) async fn published(&self) -> Result<(), CacheError> {
        let outcome = self.shield.published().await;
        self.check_health()?;
        outcome.map_err(CacheError::Unpublished)
    }

    #[inline(always)]
    pub(super) fn check_health(&self) -> Result<(), CacheError> {
        self.shield.fault().map_or(Ok(()), |fault| Err(CacheError::Stopped(fault.into())))
    }

    pub(super) fn fitting<'a>(&self, written: &'a KeyWriter) -> Result<&'a [u8], CacheError> {
        self.check_health()?;
        let fits = written.is_faithful() && self.source.owns(written.text());
        if fits { Ok(written.text()) } else { Err(self.misfit(written)) }
    }

    #[cold]
    fn misfit(&self, written: &KeyWriter) -> CacheError {
        CacheError::Key { key: shown(written.text()), pattern: self.source.pattern().to_string() }
    }
}

impl Begun<'_> {
    async fn finish(self, handle: &Handle) -> Read {
        match self {
            Self::Answered(read) => read,
            Self::Loading(waiter) => {
                waiter.wait().await;
                handle.check_health()?;
                let (value, served) = waiter.answer_served()?;
                Ok(Answer { value: value.map(Raw::from), served })
            }
        }
    }
}
