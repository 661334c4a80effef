//! Waiting until reads show what the origins have committed.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::Shield;
use crate::api::{ReadError, SyncError};
use crate::barrier::Barrier;
use crate::source::Source;

/// A stream or a link that was lost may be back within the timeout.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// A feed's barrier, and one of its sources.
struct Followed {
    barrier: Arc<Barrier>,
    source: Arc<Source>,
}

impl Shield {
    /// Returns once every commit that `origin` had acknowledged before this call shows in all later reads, on every
    /// node of a fleet. With `None` that holds for all origins that are followed.
    ///
    /// # Errors
    /// If the origin is not followed, or that cannot be had within its timeout.
    pub async fn sync(&self, origin: Option<&str>) -> Result<(), SyncError> {
        let arrived = Instant::now();
        let mut last_failure = None;
        'tries: loop {
            // Found again for each try, since a reload may have replaced them.
            let followed = self.followed(origin)?;
            let rounds: Vec<_> = followed.iter().map(|feed| feed.barrier.everywhere.join()).collect();
            for (Followed { source, .. }, round) in followed.iter().zip(rounds) {
                let origin = source.origin();
                if let Some(fault) = self.fault() {
                    return Err(origin.down(fault).into());
                }
                let limit = origin.limits().timeout;
                let usual = arrived + limit;
                let deadline = self.fleet.as_ref().map_or(usual, |fleet| fleet.sync_deadline(usual));
                let failure = match timeout_at(deadline, round).await {
                    Ok(Ok(())) => continue,
                    Ok(Err(cause)) => origin.down(&*cause),
                    Err(_) => {
                        return Err(last_failure.unwrap_or_else(|| self.too_slow(source, limit)).into());
                    }
                };
                if Instant::now() + RETRY_PAUSE >= usual {
                    return Err(failure.into());
                }
                last_failure = Some(failure);
                sleep(RETRY_PAUSE).await;
                continue 'tries;
            }
            return Ok(());
        }
    }

    /// Call it when this node will answer no more reads, and then wait for [`published`](Self::published). The other
    /// nodes' barriers would otherwise wait for it as for a frozen one.
    #[doc(hidden)]
    pub fn leave_fleet(&self) {
        if let Some(fleet) = &self.fleet {
            fleet.leave();
        }
    }

    fn followed(&self, origin: Option<&str>) -> Result<Vec<Followed>, SyncError> {
        let mut followed: Vec<Followed> = Vec::new();
        for source in self.routes().sources() {
            if let Some(barrier) = &source.barrier
                && origin.is_none_or(|name| name == source.origin().name())
                && !followed.iter().any(|known| Arc::ptr_eq(&known.barrier, barrier))
            {
                followed.push(Followed { barrier: Arc::clone(barrier), source: Arc::clone(source) });
            }
        }
        match origin {
            _ if !followed.is_empty() => Ok(followed),
            None => Err(SyncError::NothingFollowed),
            Some(name) if self.origins().iter().any(|known| known.name() == name) => {
                Err(SyncError::NotFollowed(name.into()))
            }
            Some(name) => Err(SyncError::UnknownOrigin(name.into())),
        }
    }

    fn too_slow(&self, source: &Source, limit: Duration) -> ReadError {
        let place = if self.fleet.is_some() { " on every node" } else { "" };
        source.origin().down(format!("its changes did not all show{place} within {limit:?}"))
    }
}
