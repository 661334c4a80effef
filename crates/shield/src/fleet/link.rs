//! Keeping a link to the shared tier, one subscription after another.
//!
//! A node that has had a gap distrusts its own memory, and replays its outbox. That is all, unless the tier may have
//! lost a write. Each source then gets a new generation, which empties the other nodes' memory but leaves their links
//! alone, so one gap never causes another.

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
use crate::stream::Rows;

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
    pub epoch: Option<u64>,
}

/// What came before a subscription.
#[derive(Clone, Copy)]
enum History {
    Nothing,
    FailedTries,
    Subscribed { epoch: Option<u64> },
}

impl History {
    /// Whether a tier that is now in `epoch` may have lost a write since.
    fn allows_loss(self, epoch: Option<u64>) -> bool {
        match self {
            Self::Nothing => false,
            // Where there is an epoch, each generation's token tells.
            Self::FailedTries => epoch.is_none(),
            Self::Subscribed { epoch: earlier } => epoch.is_none() || epoch != earlier,
        }
    }
}

impl Fleet {
    pub(crate) async fn keep_linked(self: Arc<Self>) {
        let mut pause = FIRST_PAUSE;
        let mut history = History::Nothing;
        loop {
            let started = Instant::now();
            let cause = match panics::contain(self.run_session(&mut history)).await {
                Ok(Err(cause)) => cause,
                Err(_) => TierError::new("its driver panicked"),
            };
            if self.is_up() && started.elapsed() >= STEADY {
                pause = FIRST_PAUSE;
            }
            self.lose_link(cause);
            if let History::Nothing = history {
                history = History::FailedTries;
            }
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    async fn run_session(&self, history: &mut History) -> Result<Infallible, TierError> {
        let subscription = bounded(CONNECT_TIMEOUT, self.tier.subscribe()).await?;
        let epoch = subscription.epoch();
        if std::mem::replace(history, History::Subscribed { epoch }).allows_loss(epoch) {
            for member in self.members() {
                member.request_generation(Rows::MayBeNew);
            }
        }
        let session = Session { id: random_token(), began: Instant::now(), echoed: Notify::new(), epoch };
        tokio::select! {
            lost = Listener::new(self, &session).run(subscription) => lost,
            lost = Publisher::new(self, &session).run() => lost,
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
        let members = self.members();
        for member in &members {
            member.on_link_lost();
        }
        // A value that was on its way may still arrive, after its replay and after another node's DEL.
        let written = self.outbox.hold_for_replay();
        for member in members.iter().filter(|member| written.contains(&member.lane.id)) {
            member.request_generation(Rows::Known);
        }
    }
}
