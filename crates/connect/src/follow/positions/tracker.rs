//! Holds one stream's transactions back, and asks for the views that release them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::mem;
use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_shield::{Changes, Continuity};
use tokio::select;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use xxhash_rust::xxh3::xxh3_64;

use super::Positions;
use super::held::{Held, News, Outlet};
use super::lag::Samples;
use super::locator::{Located, MOVED};
use super::primacy::Evidence;
use super::servers::{Relation, Servers, View, Visibility};
use crate::destination::{Instance, Pin};
use crate::follow::{Invalidations, Lookups};
use crate::sql::Fault;

/// The least time between two questions for a view. Transactions that come meanwhile share the next.
const MIN_VIEW_INTERVAL: Duration = Duration::from_millis(1);
const MAX_VIEW_INTERVAL: Duration = Duration::from_millis(50);
/// A transaction that stays invisible is asked for again after this share of its age.
const AGE_TO_INTERVAL: u32 = 8;
/// A source that has waited this long to be followed says why.
const EXPLAIN_AFTER: Duration = Duration::from_secs(1);

/// What one stream leaves to the next.
#[derive(Default)]
pub(super) struct Leftover {
    unreported: Invalidations,
    /// The sources that were followed last, with all their changes reported since or in `unreported`.
    resumable: BTreeSet<usize>,
    last: Option<LastStream>,
}

struct LastStream {
    log: Instance,
    moves: u64,
    is_balanced: bool,
}

pub(crate) struct Tracker<'a, S: Servers> {
    pub(super) positions: &'a Positions<S>,
    pub(super) located: Located<S>,
    pub changes: &'a Changes,
    pub(super) state: Mutex<State<S>>,
    /// The `settle` period, if it stands in for views.
    timer: Option<Duration>,
    /// The destination's moves at the start, while loads are pinned to one server.
    pinned: Option<(u64, Pin)>,
    arrived: Notify,
    pub(super) progressed: Notify,
    pub(super) probe_wanted: Notify,
}

pub(super) struct State<S: Servers> {
    pub held: Held<S::Commit, Sight<S::View>>,
    /// The stream has brought all before it.
    pub position: Option<S::Position>,
    pub samples: Samples<S::Position>,
    /// How often link values were handed over.
    pub submissions: u64,
    pub evidence: Evidence,
}

pub(super) enum Sight<V> {
    Server(V),
    Timer(Duration),
}

impl<C, V: View<C>> View<C> for Sight<V> {
    fn shows(&self, commit: &C, age: Duration) -> Visibility {
        match self {
            Self::Server(view) => view.shows(commit, age),
            Self::Timer(settle) if age >= *settle => Visibility::Visible,
            Self::Timer(_) => Visibility::Unknown,
        }
    }
}

struct Reporter<'a> {
    changes: &'a Changes,
    lookups: &'a Lookups,
    leftover: &'a Mutex<Leftover>,
    submissions: &'a mut u64,
}

impl Outlet for Reporter<'_> {
    fn anticipate(&mut self, invalidations: &Invalidations) {
        invalidations.report(self.changes);
        if invalidations.has_links() {
            *self.submissions += 1;
            self.lookups.submit(invalidations, self.changes);
        }
    }

    fn release(&mut self, news: News) {
        match news {
            News::Changed(invalidations) => self.anticipate(&invalidations),
            News::Followed(source) => {
                let is_new = self.leftover.lock().resumable.insert(source);
                self.changes
                    .source_followed(source, if is_new { Continuity::Gap } else { Continuity::Resumed });
            }
        }
    }
}

impl<'a, S: Servers> Tracker<'a, S> {
    pub(super) fn new(
        positions: &'a Positions<S>,
        located: Located<S>,
        changes: &'a Changes,
    ) -> Result<Self, Fault> {
        let destination = &positions.locator.destination;
        let settle = changes.settle().max(positions.locator.settle);
        let unknown = match &located.servers.layout().relation {
            Relation::Unknown(error) if settle.is_zero() => return Err(error.clone().into()),
            relation => matches!(relation, Relation::Unknown(_)),
        };
        let pin = destination.pin();
        let moves = destination.moves_if_at(&located.loads).ok_or_else(|| Fault::Origin(MOVED.into()))?;

        let mut leftover = positions.leftover.lock();
        let last = leftover.last.take();
        let has_moved = last.as_ref().is_some_and(|last| last.moves != moves);
        if has_moved {
            // Values may have come from a server that nobody watched.
            leftover.resumable.clear();
        }
        // Loads that change servers while the log does not may go through a balancer. No one position speaks for it.
        let is_balanced = !settle.is_zero()
            && last.is_some_and(|last| last.log == located.log && (last.is_balanced || has_moved));
        leftover.last = Some(LastStream { log: located.log.clone(), moves, is_balanced });
        drop(leftover);

        let timer = (unknown || is_balanced).then_some(settle);
        // The log counts too: after a switchover, a node that is still on the old one removes nothing from the tier.
        let loads = if timer.is_none() { located.loads.0.as_str() } else { "" };
        changes.loads_from(xxh3_64(format!("{}\0{loads}", located.log.0).as_bytes()));
        let state = State {
            held: Held::new(),
            position: None,
            samples: Samples::new(),
            submissions: 0,
            evidence: Evidence::new(located.opened_at),
        };
        Ok(Self {
            positions,
            located,
            changes,
            state: Mutex::new(state),
            timer,
            pinned: (!is_balanced).then_some((moves, pin)),
            arrived: Notify::new(),
            progressed: Notify::new(),
            probe_wanted: Notify::new(),
        })
    }

    pub fn servers(&self) -> &S {
        &self.located.servers
    }

    /// Fails unless one of the feed's other connections has reached the log's server too.
    pub fn expect_log_at(&self, instance: &Instance) -> Result<(), Fault> {
        if self.located.log == *instance {
            return Ok(());
        }
        let problem = "connections for the log reached different servers; if the name is a balancer's, point \
                       changes-url at the primary";
        Err(Fault::Origin(problem.into()))
    }

    /// Reports what a transaction has changed, once loads see it.
    pub fn hold(&self, commit: S::Commit, invalidations: Invalidations) {
        if !invalidations.is_empty() {
            self.push(commit, News::Changed(invalidations));
        }
    }

    /// All transactions before the position have been [held](Self::hold).
    pub fn reach(&self, position: &S::Position) {
        let mut state = self.state.lock();
        if state.position.as_ref().is_none_or(|reached| reached < position) {
            state.samples.reach(position);
            state.position = Some(position.clone());
            self.progressed.notify_waiters();
        }
    }

    /// The stream will bring all of the source's changes after `commit`. It counts as followed once loads see that.
    pub fn follow(&self, source: usize, continuity: Continuity, commit: S::Commit) {
        let mut leftover = self.positions.leftover.lock();
        if continuity == Continuity::Gap {
            leftover.resumable.remove(&source);
        }
        let unreported = mem::take(&mut leftover.unreported);
        drop(leftover);
        self.hold(commit.clone(), unreported);
        self.push(commit, News::Followed(source));
    }

    /// The source's changes may be missed from now on.
    pub fn lose(&self, source: usize, cause: &str) {
        self.state.lock().held.unfollow(source);
        self.changes.source_lost(source, cause);
        self.progressed.notify_waiters();
    }

    /// Runs beside the stream, until the servers fail or change.
    pub async fn run(&self) -> Result<Infallible, Fault> {
        select! {
            biased;
            () = self.until_loads_move() => Err(Fault::Origin(MOVED.into())),
            lost = self.keep_viewing() => lost,
            never = self.answer_barriers() => match never {},
            never = self.positions.lookups.run(self.changes) => match never {},
            lost = self.keep_sampling() => lost,
            never = self.keep_reporting_lag() => match never {},
            lost = self.keep_probing() => lost,
        }
    }

    pub(super) fn observe(&self, view: Option<S::View>, asked_at: Instant) {
        let Some(sight) = self.timer.map(Sight::Timer).or(view.map(Sight::Server)) else { return };
        let State { held, submissions, .. } = &mut *self.state.lock();
        held.observe(sight, asked_at, &mut self.reporter(submissions));
        self.progressed.notify_waiters();
    }

    pub(super) async fn until(&self, holds: impl Fn(&State<S>) -> bool) {
        loop {
            let progressed = pin!(self.progressed.notified());
            if holds(&self.state.lock()) {
                return;
            }
            progressed.await;
        }
    }

    pub(super) fn have_loads_moved(&self) -> bool {
        self.pinned.as_ref().is_some_and(|(moves, _)| *moves != self.positions.locator.destination.moves())
    }

    fn push(&self, commit: S::Commit, news: News) {
        let State { held, submissions, samples, evidence, .. } = &mut *self.state.lock();
        if let News::Changed(_) = news {
            evidence.note_read(samples.read_as_of());
            evidence.note_commit();
        }
        let committed_at = samples.oldest_unreached().unwrap_or_else(Instant::now);
        held.push(commit, news, committed_at, &mut self.reporter(submissions));
        self.arrived.notify_one();
    }

    fn reporter<'r>(&'r self, submissions: &'r mut u64) -> Reporter<'r> {
        let Positions { lookups, leftover, .. } = self.positions;
        Reporter { changes: self.changes, lookups, leftover, submissions }
    }

    async fn keep_viewing(&self) -> Result<Infallible, Fault> {
        loop {
            while self.state.lock().held.last_arrival().is_none() {
                self.arrived.notified().await;
            }
            // This question answers for all that has arrived.
            let _ = pin!(self.arrived.notified()).enable();
            let asked_at = Instant::now();
            let view = if self.timer.is_none() { Some(self.servers().view().await?) } else { None };
            self.observe(view, asked_at);
            self.explain_wait()?;
            self.pause_after(asked_at).await;
        }
    }

    fn explain_wait(&self) -> Result<(), Fault> {
        let held = &self.state.lock().held;
        if held.has_overflowed() {
            return Err(Fault::Origin("the server behind url is too far behind the log".into()));
        }
        for source in held.waiting_sources(EXPLAIN_AFTER) {
            self.changes
                .source_lost(source, "it waits until the server behind url shows all that is in the log");
        }
        Ok(())
    }

    async fn pause_after(&self, asked_at: Instant) {
        let interval = |since: Instant| (since.elapsed() / AGE_TO_INTERVAL).min(MAX_VIEW_INTERVAL);
        let blocked_since = self.state.lock().held.blocked_since();
        let last_arrival = self.state.lock().held.last_arrival();
        match (blocked_since, last_arrival) {
            (Some(oldest), _) => sleep_until(asked_at + interval(oldest)).await,
            (None, Some(newest)) => drop(timeout(interval(newest), self.arrived.notified()).await),
            (None, None) => {}
        }
        if asked_at.elapsed() < MIN_VIEW_INTERVAL {
            sleep_until(asked_at + MIN_VIEW_INTERVAL).await;
        }
    }

    async fn until_loads_move(&self) {
        match &self.pinned {
            Some((moves, _)) => self.positions.locator.destination.until_moved_after(*moves).await,
            None => std::future::pending().await,
        }
    }
}

impl<S: Servers> Drop for Tracker<'_, S> {
    fn drop(&mut self) {
        let mut leftover = self.positions.leftover.lock();
        for invalidations in self.state.get_mut().held.take_invalidations() {
            leftover.unreported.merge(invalidations);
        }
    }
}
