//! Whether the followed server is still the one that is written to. After a switchover an old primary that was not
//! fenced answers as ever, and only a **probe**, a new connection, finds that the name leads elsewhere.
//!
//! A barrier is sound if a probe that began after it reaches the same server, or if that server commits after it began.
//! While barriers are seldom, each has a probe of its own. When they are frequent, the probes run beside them, and each
//! takes any such evidence from the last [`TERM`].

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::locator::RECONNECT_PAUSE;
use super::servers::Servers;
use super::tracker::{State, Tracker};
use crate::destination::PROBE_INTERVAL;
use crate::sql::Fault;

/// Barriers are seldom while they come no faster than this, with so many more in a burst. Frequent ones get probes at
/// the same pace.
const PACE: Duration = Duration::from_millis(100);
const BURST: u32 = 5;
/// It leaves a probe some time, so that frequent barriers need not wait for it.
pub(super) const TERM: Duration = Duration::from_millis(150);
/// For frequent barriers while commits vouch for the server. Clients that were connected to it may go on writing there.
const SLOW_PACE: Duration = Duration::from_secs(1);
/// With no barriers. It is sooner than the pool's probes, which then have nothing to do.
const IDLE_PACE: Duration = PROBE_INTERVAL.saturating_sub(Duration::from_millis(500));

/// What a barrier needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Proof {
    /// A probe of its own that has logged in. A server that is read-only has no other.
    Login,
    /// A probe of its own or, if that is slow or fails, any evidence from after it began.
    Own,
    /// Any evidence from the last term.
    Recent,
}

/// Tells seldom barriers from frequent ones, as a leaky bucket.
#[derive(Default)]
pub(super) struct Frequency {
    empty_at: Option<Instant>,
}

impl Frequency {
    /// Counts a barrier. Frequent ones keep the bucket full, so that none of them waits for a probe.
    pub fn count(&mut self, now: Instant) -> Proof {
        let full = now + PACE * BURST;
        let empty_at = self.empty_at.map_or(now, |empty_at| empty_at.max(now)) + PACE;
        self.empty_at = Some(empty_at.min(full));
        if empty_at <= full { Proof::Own } else { Proof::Recent }
    }
}

/// Each time of a probe is when it began.
pub(super) struct Evidence {
    /// The last probe that logged in to the same server.
    logged_in_at: Instant,
    /// The server has committed since then, or has refused a probe.
    shown_at: Instant,
    /// The last probe that has ended.
    tried_at: Instant,
    /// Why a probe last failed.
    failure: String,
    /// A probe must begin at this time or later.
    wanted_at: Instant,
    /// The stream has brought all that was committed by then.
    read_as_of: Instant,
}

impl Evidence {
    pub fn new(logged_in_at: Instant) -> Self {
        Self {
            logged_in_at,
            shown_at: logged_in_at,
            tried_at: logged_in_at,
            failure: String::new(),
            wanted_at: logged_in_at,
            read_as_of: logged_in_at,
        }
    }

    pub fn note_read(&mut self, as_of: Instant) {
        self.read_as_of = self.read_as_of.max(as_of);
    }

    /// The stream has brought a change of a followed row. Other writes may be a demoted server's own upkeep.
    pub fn note_commit(&mut self) {
        self.shown_at = self.shown_at.max(self.read_as_of);
    }
}

fn before(time: Instant, span: Duration) -> Instant {
    time.checked_sub(span).unwrap_or(time)
}

impl<S: Servers> Tracker<'_, S> {
    /// Call it when a barrier begins, so that its probe runs beside its other work.
    pub(super) fn seek_proof(&self, began_at: Instant) -> Proof {
        let proof = self.positions.locator.frequency.lock().count(began_at);
        let is_written_to = self.state.lock().evidence.shown_at + PACE >= began_at;
        self.want_probe(match proof {
            Proof::Recent if is_written_to => before(began_at, SLOW_PACE),
            Proof::Recent => before(began_at, PACE),
            Proof::Own | Proof::Login => began_at,
        });
        proof
    }

    pub(super) async fn until_proven(&self, proof: Proof, began_at: Instant) -> Result<(), Fault> {
        let since = if proof == Proof::Recent { before(began_at, TERM) } else { began_at };
        let is_tried = |state: &State<S>| state.evidence.tried_at >= since;
        let is_proven = |State { evidence, .. }: &State<S>| {
            evidence.logged_in_at >= since || proof != Proof::Login && evidence.shown_at >= since
        };
        match proof {
            Proof::Recent if is_proven(&self.state.lock()) => return Ok(()),
            Proof::Recent => {}
            Proof::Own => _ = timeout(TERM, self.until(is_tried)).await,
            Proof::Login => sleep(RECONNECT_PAUSE).await,
        }
        self.want_probe(since);
        self.until(|state| is_proven(state) || is_tried(state)).await;
        // After a probe has failed, a commit may yet come.
        timeout(TERM, self.until(is_proven)).await.map_err(|_| {
            let failure = &self.state.lock().evidence.failure;
            Fault::Origin(format!(
                "no new connection shows that the followed server is still the primary: {failure}"
            ))
        })
    }

    fn want_probe(&self, since: Instant) {
        let evidence = &mut self.state.lock().evidence;
        evidence.wanted_at = evidence.wanted_at.max(since);
        if evidence.wanted_at > evidence.tried_at {
            self.probe_wanted.notify_one();
        }
    }

    /// Fails when a probe finds other servers, or the same in other roles.
    pub(super) async fn keep_probing(&self) -> Result<Infallible, Fault> {
        loop {
            let last = self.state.lock().evidence.tried_at;
            let wanted = async {
                while self.state.lock().evidence.wanted_at <= last {
                    self.probe_wanted.notified().await;
                }
            };
            let _ = timeout_at(last + IDLE_PACE, wanted).await;
            self.positions.witness.lock().take_if(|witness| witness.has_expired());
            self.probe().await?;
            self.progressed.notify_waiters();
        }
    }

    async fn probe(&self) -> Result<(), Fault> {
        let locator = &self.positions.locator;
        let began_at = Instant::now();
        let outcome = locator.verify(&self.located).await;
        let is_awaited = |evidence: &Evidence| evidence.wanted_at > evidence.shown_at.max(evidence.tried_at);
        let is_refused_here = matches!(outcome, Err(Fault::TooManyConnections(_)))
            && is_awaited(&self.state.lock().evidence)
            && locator.is_refused_by(&self.located).await;
        let evidence = &mut self.state.lock().evidence;
        evidence.tried_at = began_at;
        if is_refused_here {
            evidence.shown_at = evidence.shown_at.max(began_at);
        }
        match outcome {
            Ok(()) => evidence.logged_in_at = began_at,
            // The stream goes on, since a server that takes no more connections needs its cache most.
            Err(
                fault @ (Fault::Unreachable(_)
                | Fault::TooManyConnections(_)
                | Fault::Lost(_)
                | Fault::TimedOut(_)),
            ) => evidence.failure = fault.to_string(),
            Err(fault) => return Err(fault),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_high_rate_of_barriers_leans_on_the_term() {
        let mut frequency = Frequency::default();
        let mut now = Instant::now();
        let mut own_proofs = |count: u32, gap: Duration| {
            let mut next = || {
                now += gap;
                frequency.count(now)
            };
            (0..count).filter(|_| next() == Proof::Own).count() as u32
        };
        assert_eq!(own_proofs(100, PACE), 100);
        assert_eq!(own_proofs(1, PACE * BURST), 1);
        assert_eq!(own_proofs(10_000, Duration::from_millis(1)), BURST - 1);
        assert_eq!(own_proofs(100, PACE), 100);
    }
}
