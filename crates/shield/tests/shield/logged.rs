//! A feed over a log in memory, which has a barrier and can be made to lag or fail.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tidewall_shield::{ChangeFeed, Changes, Continuity, LoadError};
use tokio::time::Instant;

use crate::rig::{Plan, Rig, item, pass};

/// When each row changed.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<(Instant, usize)>>>);

impl Log {
    pub fn commit(&self, rig: &Rig, id: usize, row: impl Into<Bytes>) {
        rig.script().put(id, row);
        self.0.lock().push((Instant::now(), id));
    }

    pub fn feed(&self) -> Arc<Feed> {
        Arc::new(Feed { log: self.clone(), state: Mutex::default() })
    }
}

pub struct Feed {
    log: Log,
    state: Mutex<FeedState>,
}

#[derive(Default)]
pub struct FeedState {
    /// How long a commit takes to come through.
    pub delay: Duration,
    pub is_cut: bool,
    /// It cannot tell whether loads see a commit.
    pub is_blind: bool,
    /// It resumes before it has reported what it missed.
    pub resumes_early: bool,
    pub is_exempt_from_audit: bool,
    pub server: u64,
    pub questions: usize,
    position: Option<usize>,
}

impl Feed {
    pub fn state(&self) -> MutexGuard<'_, FeedState> {
        self.state.lock()
    }

    /// Reports what is due, and gives the age of the oldest commit that is not.
    fn report(&self, changes: &Changes) -> Duration {
        let log = self.log.0.lock();
        let FeedState { position, delay, .. } = &mut *self.state();
        let position = position.get_or_insert(log.len());
        while let Some((_, id)) = log.get(*position).filter(|(logged_at, _)| logged_at.elapsed() >= *delay) {
            changes.key_changed(0, &item(id));
            *position += 1;
        }
        log.get(*position).map_or(Duration::ZERO, |(logged_at, _)| logged_at.elapsed())
    }
}

#[async_trait]
impl ChangeFeed for Feed {
    fn sources(&self) -> Vec<String> {
        vec!["item".into()]
    }

    async fn follow(&self, changes: &Changes) -> LoadError {
        let mut continuity =
            Some(if self.state().position.is_some() { Continuity::Resumed } else { Continuity::Gap });
        changes.loads_from(self.state().server);
        while !self.state().is_cut {
            if self.state().is_exempt_from_audit {
                changes.exempt_from_audit(0);
            }
            let lag = self.report(changes);
            if (lag.is_zero() || self.state().resumes_early)
                && let Some(continuity) = continuity.take()
            {
                changes.source_followed(0, continuity);
            }
            changes.heard(Some(lag));
            pass(5).await;
        }
        LoadError::new("the stream was cut")
    }

    fn has_barrier(&self) -> bool {
        true
    }

    async fn barrier(&self) -> Result<(), LoadError> {
        let end = self.log.0.lock().len();
        self.state().questions += 1;
        loop {
            pass(1).await;
            let state = self.state();
            if state.is_cut {
                return Err(LoadError::new("the stream was cut"));
            }
            if state.position >= Some(end) {
                return Ok(());
            }
        }
    }

    async fn until_visible(&self) -> Result<(), LoadError> {
        if self.state().is_blind { Err(LoadError::new("the replica's position is unknown")) } else { Ok(()) }
    }
}

/// Rows 0 to 9, which hold `v`, of which 0 to 4 are in memory.
pub async fn following(configure: impl FnOnce(&mut Plan)) -> (Rig, Log, Arc<Feed>) {
    let log = Log::default();
    let feed = log.feed();
    let rig = Rig::ready(|plan| {
        plan.feed = Some(feed.clone());
        plan.script.fill(10);
        configure(plan);
    })
    .await;
    for id in 0..5 {
        rig.get(id).await;
    }
    (rig, log, feed)
}
