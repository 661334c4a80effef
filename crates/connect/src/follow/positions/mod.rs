//! When a change is reported: once the server that answers loads shows it.
//!
//! A commit is in the log before queries see it: for microseconds as a rule, for as long as a synchronous replica
//! takes to answer, or for as long as the replica behind `url` lags. Until then a load would only bring the old row
//! back. So each transaction is [held](held) until a [`View`] of that server shows it, and is then reported, once.
//! All that was loaded before goes, whatever is loaded later is new, and a write costs a hot key one miss. The news
//! that a source is followed waits in the same way, and with it the source's gate and warm-up.
//!
//! The [`locator`] finds the [`Servers`] behind the origin's URLs. For as long as one stream lasts, a [`Tracker`]
//! asks them for views, measures the [`lag`], checks the server's [`primacy`] and answers [`barrier`]s.

mod barrier;
mod held;
mod lag;
mod locator;
mod primacy;
mod servers;
mod tracker;

use std::sync::Arc;

use parking_lot::Mutex;
use tidewall_shield::{Changes, LoadError};

use self::barrier::Barriers;
pub(crate) use self::locator::Locator;
use self::locator::Witness;
pub(crate) use self::servers::{Layout, LogEnd, Relation, Sample, Server, Servers, View, Visibility};
use self::tracker::Leftover;
pub(crate) use self::tracker::Tracker;
use super::Lookups;
use crate::sql::Fault;

/// The part of a feed that outlives its streams.
pub(crate) struct Positions<S: Servers> {
    locator: Arc<Locator<S>>,
    lookups: Lookups,
    barriers: Barriers,
    leftover: Mutex<Leftover>,
    /// Kept between calls of [`until_visible`](Self::until_visible).
    witness: Mutex<Option<Witness<S>>>,
}

impl<S: Servers> Positions<S> {
    pub fn new(locator: Arc<Locator<S>>) -> Self {
        Self {
            locator,
            lookups: Lookups::default(),
            barriers: Barriers::default(),
            leftover: Mutex::default(),
            witness: Mutex::default(),
        }
    }

    /// Connects to the servers for one stream. Nothing is reported unless the tracker [runs](Tracker::run).
    pub async fn track<'a>(&'a self, changes: &'a Changes) -> Result<Tracker<'a, S>, Fault> {
        Tracker::new(self, self.locator.locate().await?, changes)
    }

    /// See [`ChangeFeed::barrier`](tidewall_shield::ChangeFeed::barrier).
    pub async fn barrier(&self) -> Result<(), LoadError> {
        self.barriers.request().await.map_err(LoadError::new)
    }

    /// See [`ChangeFeed::until_visible`](tidewall_shield::ChangeFeed::until_visible).
    pub async fn until_visible(&self) -> Result<(), LoadError> {
        // Taken out while in use, so that a call which is dropped takes its half-read connection with it.
        let kept = self.witness.lock().take();
        let witness = self.locator.until_visible(kept).await.map_err(LoadError::new)?;
        *self.witness.lock() = witness;
        Ok(())
    }
}
