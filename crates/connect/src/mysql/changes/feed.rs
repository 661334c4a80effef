//! One attempt at following: a connection that streams the log, and one that keeps an eye on the server.

use std::convert::Infallible;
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

use super::Endpoint;
use super::event::Event;
use super::log::{Framed, Item};
use super::position::{LagMeter, Position};
use super::progress::Progress;
use super::server::{self, Account, Inspector, Survey};
use super::transaction::Transaction;
use crate::follow::{Subscription, Watch};
use crate::sql::Fault;

const SURVEY_PERIOD: Duration = Duration::from_secs(1);
const LAG_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct Feed {
    endpoint: Arc<Endpoint>,
    subscription: Subscription,
    progress: Mutex<Option<Progress>>,
}

#[async_trait]
impl ChangeFeed for Feed {
    fn sources(&self) -> Vec<String> {
        self.subscription.sources.clone()
    }

    async fn follow(&self, changes: &Changes) -> LoadError {
        let mut progress = self.progress.lock().await;
        let Err(fault) = self.follow_from(&mut progress, changes).await;
        // A server that is set up wrongly may be leaving changes out of its log.
        if matches!(fault, Fault::Definition(_)) {
            *progress = None;
        }
        LoadError::new(fault)
    }
}

impl Feed {
    pub fn new(endpoint: Arc<Endpoint>, subscription: Subscription) -> Self {
        Self { endpoint, subscription, progress: Mutex::new(None) }
    }

    async fn follow_from(
        &self,
        progress: &mut Option<Progress>,
        changes: &Changes,
    ) -> Result<Infallible, Fault> {
        let (endpoint, watches) = (&*self.endpoint, &self.subscription.watches);
        let mut inspector = endpoint.bounded(Inspector::connect(&endpoint.server)).await?;
        let plan = endpoint.bounded(inspector.plan(watches)).await?;
        let earlier = progress.take();
        let progress = progress.insert(Progress::connect(earlier, plan, changes));
        let (account, start) = (inspector.account.clone(), progress.position.clone());
        let stream = endpoint.bounded(server::stream(&endpoint.server, &account, &start)).await?;

        let inspector = Mutex::new(inspector);
        let (surveyed, surveys) = mpsc::channel(1);
        let mut reader = Reader {
            endpoint,
            watches,
            inspector: &inspector,
            changes,
            progress,
            position: start.clone(),
            has_seen_header: false,
            transaction: Transaction::default(),
            lag: LagMeter::default(),
        };
        let Err(fault) = select! {
            fault = reader.run(stream, &account, surveys) => fault,
            fault = self.keep_surveying(&inspector, surveyed) => fault,
        };
        // The file was purged, or what comes next cannot be read. Trying again would get no further.
        if progress.position == start && !progress.has_caught_up() {
            progress.abandon();
        }
        Err(fault)
    }

    /// Notices what the log does not show: settings, privileges, and DDL that was kept out of it.
    async fn keep_surveying(
        &self,
        inspector: &Mutex<Inspector>,
        surveyed: mpsc::Sender<Survey>,
    ) -> Result<Infallible, Fault> {
        loop {
            sleep(SURVEY_PERIOD).await;
            let survey =
                self.endpoint.bounded(inspector.lock().await.survey(&self.subscription.watches)).await?;
            // A reader that is busy gets the next one.
            let _ = surveyed.try_send(survey);
        }
    }
}

struct Reader<'a> {
    endpoint: &'a Endpoint,
    watches: &'a [Watch],
    inspector: &'a Mutex<Inspector>,
    changes: &'a Changes,
    progress: &'a mut Progress,
    /// After the last event, which may be within a transaction.
    position: Position,
    has_seen_header: bool,
    transaction: Transaction,
    lag: LagMeter,
}

impl Reader<'_> {
    async fn run(
        &mut self,
        mut stream: impl Stream<Item = Result<Item, Error>> + Unpin,
        account: &Account,
        mut surveys: mpsc::Receiver<Survey>,
    ) -> Result<Infallible, Fault> {
        let patience = self.endpoint.patience;
        let (mut heard_at, mut lag_due) = (Instant::now(), Instant::now());
        self.lag.saw_end(self.progress.plan.log.end.clone());
        loop {
            let event = select! {
                Some(survey) = surveys.recv() => {
                    self.compare(survey).await?;
                    continue;
                }
                event = timeout_at(heard_at + patience, stream.next()) => event,
            };
            let event = event.map_err(|_| Fault::Lost(format!("the binlog was silent for {patience:?}")))?;
            let event = event.ok_or_else(|| Fault::Lost("the server ended the binlog".into()))?;
            match event.map_err(|error| account.explain(error))? {
                Item::Event(framed) => self.read(&framed).await?,
                Item::Progress => {}
                Item::Unreadable => {
                    self.apply(Event::Opaque).await?;
                    self.apply(Event::Commit).await?;
                }
            }

            heard_at = Instant::now();
            let lag = (heard_at >= lag_due).then(|| {
                lag_due = heard_at + LAG_PERIOD;
                self.lag.lag_at(&self.position)
            });
            self.changes.heard(lag);
            // The events of a compressed transaction come without any wait.
            consume_budget().await;
        }
    }

    async fn read(&mut self, framed: &Framed) -> Result<(), Fault> {
        let event = Event::parse(framed.code, framed.flags, &framed.body);
        let event = if framed.is_cut { event.cut() } else { event };
        match event {
            Event::FileHeader { follows_restart } => self.enter_file(framed.timestamp, follows_restart)?,
            // The stream opens by repeating the position that was asked for.
            _ if !self.has_seen_header => return Ok(()),
            Event::Rotate { file, offset } => {
                self.position = Position { file: file.into(), offset };
                self.progress.file_date = None;
            }
            _ => {}
        }
        if !matches!(event, Event::Rotate { .. } | Event::Heartbeat) {
            self.position.offset = self.position.offset.max(framed.end.into());
        }
        self.apply(event).await
    }

    async fn apply(&mut self, event: Event<'_>) -> Result<(), Fault> {
        let Progress { plan, prepared, .. } = &mut *self.progress;
        let Some(outcome) = self.transaction.read(event, plan, prepared) else { return Ok(()) };
        self.progress.report(&outcome.effects, self.changes);
        self.progress.position.clone_from(&self.position);
        if outcome.redefines_tables {
            self.plan_again().await?;
        }
        if self.progress.has_caught_up() {
            self.progress.report_followed(self.changes);
        }
        Ok(())
    }

    fn enter_file(&mut self, date: u32, follows_restart: bool) -> Result<(), Fault> {
        if self.progress.file_date.replace(date).is_some_and(|known| known != date) {
            return Err(self.replaced_log());
        }
        if follows_restart {
            self.progress.report_restart(self.changes);
        }
        self.has_seen_header = true;
        Ok(())
    }

    async fn compare(&mut self, survey: Survey) -> Result<(), Fault> {
        self.lag.saw_end(survey.log.end);
        let plan = &self.progress.plan;
        // The survey may be older than the plan, so it only gives the occasion for a new one.
        if survey.log.identity != plan.log.identity || survey.catalogue != plan.catalogue {
            self.plan_again().await?;
        }
        Ok(())
    }

    async fn plan_again(&mut self) -> Result<(), Fault> {
        let plan = self.endpoint.bounded(self.inspector.lock().await.plan(self.watches)).await?;
        if plan.log.identity != self.progress.plan.log.identity {
            return Err(self.replaced_log());
        }
        for source in (0..plan.sources.len()).filter(|&source| !plan.agrees_with(&self.progress.plan, source))
        {
            self.transaction.distrust(source);
        }
        self.progress.adopt(plan, self.changes);
        Ok(())
    }

    fn replaced_log(&mut self) -> Fault {
        self.progress.abandon();
        Fault::Origin("the binlog was reset or replaced".into())
    }
}
