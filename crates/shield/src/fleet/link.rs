//! Keeping a link to the shared tier, one subscription after another.
//!
//! A node that has had a gap distrusts only its own memory. The others learn of it as a new generation, which
//! empties their memory but leaves their links alone, so one gap never causes another.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_store::panics;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::listen::Listener;
use super::publish::Publisher;
use super::{Counter, Fleet, LinkState};
use crate::api::{TierError, bounded, random_token};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A link that lasted this long is tried again after the first pause.
const STEADY: Duration = Duration::from_secs(5);

/// One subscription.
pub(super) struct Session {
    pub id: u128,
    pub began: Instant,
    /// Notified when one of this node's own messages comes back.
    pub echoed: Notify,
}

impl Fleet {
    pub(crate) async fn keep_linked(self: Arc<Self>) {
        let mut pause = FIRST_PAUSE;
        let mut is_after_gap = false;
        loop {
            let started = Instant::now();
            let cause = match panics::contain(self.run_session(is_after_gap)).await {
                Ok(Err(cause)) => cause,
                Err(_) => TierError::new("its driver panicked"),
            };
            if self.is_up() && started.elapsed() >= STEADY {
                pause = FIRST_PAUSE;
            }
            self.lose_link(cause);
            is_after_gap = true;
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    async fn run_session(&self, is_after_gap: bool) -> Result<Infallible, TierError> {
        let subscription = bounded(CONNECT_TIMEOUT, self.tier.subscribe()).await?;
        let session = Session { id: random_token(), began: Instant::now(), echoed: Notify::new() };
        tokio::select! {
            lost = Listener::new(self, &session).run(subscription) => lost,
            lost = Publisher::new(self, &session).run(is_after_gap) => lost,
        }
    }

    fn lose_link(&self, cause: TierError) {
        self.counters.add(Counter::Gaps, usize::from(self.is_up()));
        self.counters.nodes.store(0, Relaxed);
        if self.progress.borrow().failure() != Some(&cause) {
            tracing::warn!("the shared tier is down, so sources load on their own: {cause}");
        }
        self.end_sync_session();
        self.progress.send_modify(|progress| progress.link = LinkState::Down(cause));
        self.fail_questions();
        for member in self.members() {
            member.on_link_lost();
        }
        self.outbox.hold_for_replay();
    }
}
