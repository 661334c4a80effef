//! One attempt to follow the binlog: one connection streams it, and another polls the server's state. The tracker
//! has connections of its own.

use std::convert::Infallible;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{Stream, StreamExt};
use mysql_async::Error;
use tidewall_shield::{ChangeFeed, Changes, LoadError};
use tokio::select;
use tokio::sync::{Mutex, mpsc};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep, timeout_at};

use super::event::Event;
use super::gtid::Gtid;
use super::log::{Item, RawEvent};
use super::position::Position;
use super::progress::Progress;
use super::server::{self, Account, AtEnd, ControlConnection, ServerState};
use super::servers::MySqlServers;
use super::transaction::Transaction;
use super::view::{Commit, CommitId};
use super::{Endpoint, Tracker};
use crate::follow::{Positions, Subscription};
use crate::sql::Fault;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Feed {
    endpoint: Arc<Endpoint>,
    subscription: Subscription,
    positions: Positions<MySqlServers>,
    progress: Mutex<Option<Progress>>,
}

#[async_trait]
impl ChangeFeed for Feed {
    fn sources(&self) -> Vec<String> {
        self.subscription.sources.clone()
    }

    async fn follow(&self, changes: &Changes) -> LoadError {
        self.subscription.keep_to_limits_of(changes);
        let mut progress = self.progress.lock().await;
        let Err(fault) = self.follow_from(&mut progress, changes).await;
        // A server that is set up wrongly may be leaving changes out of its log.
        if matches!(fault, Fault::Definition(_)) {
            *progress = None;
        }
        LoadError::new(fault)
    }

    fn settle(&self) -> Duration {
        Duration::ZERO
    }

    fn has_barrier(&self) -> bool {
        true
    }

    async fn barrier(&self) -> Result<(), LoadError> {
        self.positions.barrier().await
    }

    async fn until_visible(&self) -> Result<(), LoadError> {
        self.positions.until_visible().await
    }
}

impl Feed {
    pub fn new(endpoint: Arc<Endpoint>, subscription: Subscription) -> Self {
        let positions = Positions::new(Arc::clone(&endpoint.locator));
        Self { endpoint, subscription, positions, progress: Mutex::new(None) }
    }

    async fn follow_from(
        &self,
        progress: &mut Option<Progress>,
        changes: &Changes,
    ) -> Result<Infallible, Fault> {
        let endpoint = &*self.endpoint;
        let subscription = &self.subscription;
        let mut control = endpoint.with_timeout(ControlConnection::connect(&endpoint.server)).await?;
        let plan = control.plan(subscription, endpoint.timeout).await?;
        let tracker = &self.positions.track(changes).await?;
        tracker.expect_log_at(&control.instance())?;
        tracker.servers().until_log_is_current().await?;
        let earlier = progress.take();
        let progress = progress.insert(Progress::connect(earlier, plan, tracker));
        let account = control.account.clone();
        let start = progress.position.clone();
        let stream =
            endpoint.with_timeout(server::stream(&endpoint.server, &account, &start, AtEnd::Wait)).await?;

        let control = Mutex::new(control);
        let (state_sender, polled_states) = mpsc::channel(1);
        let mut reader = Reader {
            endpoint,
            subscription,
            control: &control,
            tracker,
            progress,
            position: start.clone(),
            has_seen_header: false,
            transaction: Transaction::default(),
            commit_id: CommitId::Unknown,
        };
        let Err(fault) = select! {
            fault = reader.run(stream, &account, polled_states) => fault,
            fault = self.poll_server(&control, state_sender) => fault,
            fault = tracker.run() => fault,
        };
        // The file was purged, or what comes next cannot be read. Trying again would get no further.
        if progress.position == start && !progress.has_caught_up() {
            progress.forget_position();
        }
        Err(fault)
    }

    /// Notices what the log does not show: settings, privileges, and DDL that was kept out of it.
    async fn poll_server(
        &self,
        control: &Mutex<ControlConnection>,
        state_sender: mpsc::Sender<ServerState>,
    ) -> Result<Infallible, Fault> {
        loop {
            sleep(POLL_INTERVAL).await;
            let state = control.lock().await.read_state(&self.subscription, self.endpoint.timeout).await?;
            // If the reader is busy, this result is dropped and it gets a later one.
            let _ = state_sender.try_send(state);
        }
    }
}

struct Reader<'a> {
    endpoint: &'a Endpoint,
    subscription: &'a Subscription,
    control: &'a Mutex<ControlConnection>,
    tracker: &'a Tracker<'a>,
    progress: &'a mut Progress,
    /// The position after the last event read, which may be inside a transaction.
    position: Position,
    has_seen_header: bool,
    transaction: Transaction,
    commit_id: CommitId,
}

impl Reader<'_> {
    async fn run(
        &mut self,
        mut stream: impl Stream<Item = Result<Item, Error>> + Unpin,
        account: &Account,
        mut polled_states: mpsc::Receiver<ServerState>,
    ) -> Result<Infallible, Fault> {
        let timeout = self.endpoint.timeout;
        let mut last_event_at = Instant::now();
        loop {
            let event = select! {
                Some(state) = polled_states.recv() => {
                    self.replan_if_changed(state).await?;
                    continue;
                }
                event = timeout_at(last_event_at + timeout, stream.next()) => event,
            };
            let event = event.map_err(|_| Fault::Lost(format!("the binlog was silent for {timeout:?}")))?;
            let event = event.ok_or_else(|| Fault::Lost("the server ended the binlog".into()))?;
            match event.map_err(|error| account.explain(error))? {
                Item::Event(raw) => self.read(&raw).await?,
                Item::Progress => {}
                Item::Unreadable => {
                    self.apply(Event::Opaque).await?;
                    self.apply(Event::Commit).await?;
                }
            }

            last_event_at = Instant::now();
            self.tracker.changes.heard(None);
            // Yield to other tasks: reading the events of a compressed transaction never blocks.
            consume_budget().await;
        }
    }

    async fn read(&mut self, raw: &RawEvent) -> Result<(), Fault> {
        let event = Event::parse(raw.code, raw.flags, &raw.body);
        let event = if raw.is_truncated { event.truncated() } else { event };
        match event {
            Event::FileHeader { follows_restart } => self.enter_file(raw.timestamp, follows_restart)?,
            // The stream opens by repeating the position that was asked for.
            _ if !self.has_seen_header => return Ok(()),
            Event::Rotate { file, offset } => {
                self.position = Position { file: file.into(), offset };
                self.progress.file_date = None;
            }
            _ => {}
        }
        if let Event::Group { gtid, .. } = event {
            self.commit_id = match gtid {
                Some(Gtid::Anonymous) => {
                    CommitId::Anonymous(self.tracker.servers().primary.count_anonymous())
                }
                Some(gtid) => CommitId::Global(gtid),
                None => CommitId::Unknown,
            };
        }
        if !matches!(event, Event::Rotate { .. } | Event::Heartbeat) {
            self.position.offset = self.position.offset.max(raw.end.into());
        }
        self.apply(event).await
    }

    async fn apply(&mut self, event: Event<'_>) -> Result<(), Fault> {
        let Progress { plan, prepared, .. } = &mut *self.progress;
        let Some(outcome) = self.transaction.read(event, plan, prepared) else { return Ok(()) };
        if !outcome.invalidations.is_empty() {
            if outcome.xa_id.is_some() {
                self.tracker.servers().primary.expect_xa();
            }
            let id = mem::take(&mut self.commit_id);
            let commit = Commit { end: self.position.clone(), id, xa_id: outcome.xa_id };
            self.progress.report(commit, outcome.invalidations, self.tracker);
        }
        self.progress.position.clone_from(&self.position);
        if outcome.redefines_tables {
            self.replan().await?;
        }
        self.tracker.reach(&self.position);
        if self.progress.has_caught_up() {
            self.progress.report_followed(self.tracker);
        }
        Ok(())
    }

    fn enter_file(&mut self, date: u32, follows_restart: bool) -> Result<(), Fault> {
        if self.progress.file_date.replace(date).is_some_and(|known| known != date) {
            return Err(self.replaced_log());
        }
        if follows_restart {
            self.progress.report_restart(self.tracker);
        }
        self.has_seen_header = true;
        Ok(())
    }

    async fn replan_if_changed(&mut self, state: ServerState) -> Result<(), Fault> {
        // The poll may have run before the current plan was made. So it only triggers a new plan, and its catalog
        // is not used.
        if self.progress.plan.is_outdated_by(&state) {
            self.replan().await?;
        }
        Ok(())
    }

    async fn replan(&mut self) -> Result<(), Fault> {
        let plan = self.control.lock().await.plan(self.subscription, self.endpoint.timeout).await?;
        if plan.log.identity != self.progress.plan.log.identity {
            return Err(self.replaced_log());
        }
        for source in (0..plan.sources.len()).filter(|&source| !plan.agrees_with(&self.progress.plan, source))
        {
            self.transaction.flush_if_open(source);
        }
        self.progress.replace_plan(plan, self.tracker);
        Ok(())
    }

    fn replaced_log(&mut self) -> Fault {
        self.progress.forget_position();
        Fault::Origin("the binlog was reset or replaced".into())
    }
}
