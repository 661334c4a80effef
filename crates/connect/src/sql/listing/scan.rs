//! Runs a listing's statements, and passes their keys on.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tidewall_shield::{KeySink, Listing, Pacer};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::Timeouts;
use super::key_index::KeyIndex;
use super::page_size::PageSize;
use super::ranges::{Bound, BoundReader, BoundsFrom, Found, Ranges};
use crate::sql::loader::PlanOf;
use crate::sql::pool::{Deadline, Pool};
use crate::sql::{Cell, Driver, Fault, Outline, RowSink, Session, Template};

/// The most keys on their way to the sink. Beyond it the database waits.
const BACKLOG: usize = 1024;
/// After the server has had no connection to spare for a page.
const REFUSED_PAUSE: Duration = Duration::from_secs(1);
const NOT_PAGED: &str = "its keys cannot be read in pages that are short enough; list them from an indexed column, \
                         without a LIMIT";

/// A listing, as it is planned for one statement.
pub(super) struct Prepared<D: Driver> {
    pub query: Template,
    pub plan: PlanOf<D>,
    /// The column of each placeholder.
    pub positions: Vec<usize>,
    pub index: Option<KeyIndex>,
}

#[derive(Clone, Copy)]
enum Method {
    Pages(BoundsFrom),
    OneStatement,
}

pub(super) struct Scan<'a, D: Driver> {
    pub pool: &'a Arc<Pool<D>>,
    pub prepared: Arc<Prepared<D>>,
    pub timeouts: Timeouts,
    pub sink: KeySink<'a>,
    pub pacer: &'a mut dyn Pacer,
    pub has_listed: bool,
}

/// A row that has no key is `None`, which still shows that the connection is alive.
type Row = Option<Vec<Vec<u8>>>;

/// How far the pages have come.
struct Progress {
    after: Option<Bound>,
    /// A bound that is spelled inexactly could come round again.
    used: HashSet<Bound>,
    size: PageSize,
    has_run: bool,
    /// When the latest statement began.
    began: Instant,
}

impl<D: Driver> Scan<'_, D> {
    /// Tries each method from the first key on, until one gets to the end.
    pub async fn run(&mut self, listing: Listing) -> Result<(), Fault> {
        let mut failure = None;
        for method in self.methods(listing) {
            let outcome = match method {
                Method::Pages(from) => self.list_pages(from).await,
                Method::OneStatement => self.list_at_once().await,
            };
            match (outcome, method) {
                (Ok(()), _) => return Ok(()),
                (Err(fault @ (Fault::Unreachable(_) | Fault::TooManyConnections(_) | Fault::Stale)), _) => {
                    return Err(fault);
                }
                (Err(fault), Method::OneStatement) => failure = Some(fault),
                (Err(fault), Method::Pages(_)) => tracing::debug!("a listing in pages failed: {fault}"),
            }
        }
        match failure.expect("one statement is always among the methods") {
            Fault::StatementLimit(cause) if listing == Listing::Warm && self.has_listed => {
                tracing::warn!("a warm-up has only its first keys: {cause}; {NOT_PAGED}");
                Ok(())
            }
            Fault::StatementLimit(cause) => Err(Fault::StatementLimit(format!("{cause}; {NOT_PAGED}"))),
            fault => Err(fault),
        }
    }

    fn methods(&self, listing: Listing) -> Vec<Method> {
        let sql = Outline::parse(&self.prepared.query.sql, D::SYNTAX).expect("it has been parsed before");
        let has = |keywords: &[&str]| sql.level(0).any(|position| sql.is(position, keywords));
        let by_table = Method::Pages(BoundsFrom::Table);
        let by_listing = Method::Pages(BoundsFrom::Listing);
        match self.prepared.index {
            // Each page would run all of it, and might pick other rows.
            _ if has(&["LIMIT", "OFFSET", "FETCH"]) => vec![Method::OneStatement],
            // Each page may read the whole table.
            None => vec![Method::OneStatement, by_listing],
            // Pages lose the order in which keys are wanted.
            Some(_) if listing == Listing::Warm && has(&["ORDER"]) => {
                vec![Method::OneStatement, by_table, by_listing]
            }
            Some(_) => vec![by_table, by_listing, Method::OneStatement],
        }
    }

    /// It has a connection of its own, and no time limit but the server's.
    async fn list_at_once(&mut self) -> Result<(), Fault> {
        self.pacer.next_query().await;
        let (sender, receiver) = self.channel();
        let plan = Arc::clone(&self.prepared.plan);
        let job = self.pool.run_unpooled(move |session| {
            Box::pin(async move { session.run(plan, Vec::new(), sender).await.map(drop) })
        });
        self.receive(job, receiver, Method::OneStatement).await.map(drop)
    }

    async fn list_pages(&mut self, from: BoundsFrom) -> Result<(), Fault> {
        self.pacer.next_query().await;
        let prepared = Arc::clone(&self.prepared);
        let ranges = self.pool.run(self.deadline(), move |session| {
            let prepared = Arc::clone(&prepared);
            Box::pin(async move { Ranges::plan(session, &prepared, from).await })
        });
        let ranges = Arc::new(ranges.await?.ok_or_else(|| Fault::Rejected("its keys have no order".into()))?);
        let mut progress = Progress {
            after: None,
            used: HashSet::new(),
            size: PageSize::new(),
            has_run: false,
            began: Instant::now(),
        };
        loop {
            match self.next_page(&ranges, from, &mut progress).await {
                Ok(ControlFlow::Continue(())) => {}
                Ok(ControlFlow::Break(())) => break,
                Err(Fault::TooManyConnections(_)) => sleep(REFUSED_PAUSE).await,
                // Most likely the user may read the view, and not its table.
                Err(fault @ Fault::Origin(_)) if !progress.has_run => return Err(fault),
                // A watchdog may kill a slow statement, or its connection.
                Err(Fault::TimedOut(_) | Fault::StatementLimit(_) | Fault::Origin(_) | Fault::Lost(_))
                    if progress.size.shrink(progress.began.elapsed()) => {}
                Err(fault) => return Err(fault),
            }
        }
        if progress.used.is_empty() {
            return Ok(());
        }
        self.pacer.next_query().await;
        let verified = self.pool.run(self.deadline(), move |session| {
            let ranges = Arc::clone(&ranges);
            Box::pin(async move { ranges.verify_order(session).await })
        });
        verified.await
    }

    /// Breaks after the last page, or once the sink has.
    async fn next_page(
        &mut self,
        ranges: &Ranges<D>,
        from: BoundsFrom,
        progress: &mut Progress,
    ) -> Result<ControlFlow<()>, Fault> {
        let (up_to, bound_took) = self.next_bound(ranges, progress).await?;
        let plan = ranges.page(progress.after.as_ref(), up_to.as_ref());
        self.pacer.next_query().await;
        progress.began = Instant::now();
        let (sender, receiver) = self.channel();
        let job = self.pool.run(self.deadline(), move |session| {
            let listing = session.run(Arc::clone(&plan), Vec::new(), sender.clone());
            Box::pin(async move { listing.await.map(drop) })
        });
        let flow = self.receive(job, receiver, Method::Pages(from)).await?;
        progress.size.note_finished(progress.began.elapsed().max(bound_took));
        let Some(bound) = up_to else { return Ok(ControlFlow::Break(())) };
        progress.used.insert(bound.clone());
        progress.after = Some(bound);
        Ok(flow)
    }

    /// Gives `None` for the last page, and the time that the statement took.
    async fn next_bound(
        &mut self,
        ranges: &Ranges<D>,
        progress: &mut Progress,
    ) -> Result<(Option<Bound>, Duration), Fault> {
        let mut rows = progress.size.rows();
        loop {
            let plan = ranges.next_bound(progress.after.as_ref(), rows);
            self.pacer.next_query().await;
            progress.began = Instant::now();
            let reader = self.pool.run(self.deadline(), move |session| {
                let reader = BoundReader::<D> { plan: Arc::clone(&plan), found: Found::Nothing };
                Box::pin(session.run(Arc::clone(&plan), Vec::new(), reader))
            });
            let found = reader.await?.found;
            progress.has_run = true;
            match found {
                Found::Nothing => return Ok((None, progress.began.elapsed())),
                Found::Bound(bound) if !progress.used.contains(&bound) => {
                    return Ok((Some(bound), progress.began.elapsed()));
                }
                Found::Bound(_) | Found::Unusable => rows *= 2,
            }
        }
    }

    /// Passes on the keys that `job` sends, and says whether the sink wants more.
    async fn receive(
        &mut self,
        job: impl Future<Output = Result<(), Fault>>,
        mut receiver: mpsc::Receiver<Row>,
        method: Method,
    ) -> Result<ControlFlow<()>, Fault> {
        let silence = self.timeouts.silence;
        let mut job = pin!(job);
        let mut outcome = None;
        let mut flow = ControlFlow::Continue(());
        let mut rows = Vec::new();
        loop {
            tokio::select! {
                ended = &mut job, if outcome.is_none() => outcome = Some(ended),
                received = timeout(silence, receiver.recv_many(&mut rows, BACKLOG)) => {
                    if received.map_err(|_| Fault::TimedOut(silence))? == 0 {
                        break;
                    }
                }
            }
            for parts in rows.drain(..).flatten() {
                if flow.is_continue() {
                    self.has_listed = true;
                    flow = (self.sink)(&parts.iter().map(Vec::as_slice).collect::<Vec<_>>());
                }
            }
            // A page is read to its end, which costs less than a cancel and keeps the connection.
            if flow.is_break() && matches!(method, Method::OneStatement) {
                return Ok(flow);
            }
        }
        let outcome = match outcome {
            Some(outcome) => outcome,
            None => job.await,
        };
        if flow.is_break() { Ok(flow) } else { outcome.map(|()| flow) }
    }

    fn channel(&self) -> (KeySender, mpsc::Receiver<Row>) {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        (KeySender { positions: self.prepared.positions.clone(), sender }, receiver)
    }

    fn deadline(&self) -> Deadline {
        Deadline::after(self.timeouts.step)
    }
}

#[derive(Clone)]
struct KeySender {
    positions: Vec<usize>,
    sender: mpsc::Sender<Row>,
}

impl RowSink for KeySender {
    async fn take(&mut self, row: &[Cell<'_>]) -> Result<(), Fault> {
        let parts = self.positions.iter().map(|&position| row[position].key_text()).collect();
        self.sender.send(parts).await.map_err(|_| Fault::Abandoned("nobody reads the listing".into()))
    }
}
