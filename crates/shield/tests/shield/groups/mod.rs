//! A feed that reports groups, on one node.

mod folds;
mod lookups;
mod memory;
mod random;
mod reach;

use std::fmt::Display;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use tidewall_shield::{ChangeFeed, Changes, Continuity, Fold, Grouping, LoadError, StreamStatus};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::timeout;

use crate::rig::{Plan, Rig, ms, pass};

pub const PAGES: &str = "item:{id}:{page:int}";

type Work<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;
type Step = Box<dyn for<'a> FnOnce(&'a Changes) -> Work<'a, ()> + Send>;

/// Does what a test sends it.
struct Feed(Mutex<mpsc::UnboundedReceiver<Step>>);

#[async_trait]
impl ChangeFeed for Feed {
    fn sources(&self) -> Vec<String> {
        vec!["item".into()]
    }

    async fn follow(&self, changes: &Changes) -> LoadError {
        let heartbeat = async {
            loop {
                changes.heard(None);
                pass(500).await;
            }
        };
        let work = async {
            while let Some(step) = self.0.lock().await.recv().await {
                step(changes).await;
            }
        };
        tokio::select! {
            () = heartbeat => {}
            () = work => {}
        }
        LoadError::new("the test is over")
    }
}

pub fn by_id(fold: Fold) -> Grouping {
    Grouping::new([(0, fold)])
}

struct Followed {
    rig: Rig,
    steps: mpsc::UnboundedSender<Step>,
    grouping: Grouping,
}

impl Deref for Followed {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Followed {
    /// Rows 0 to 9, each with any number of pages.
    async fn pages(configure: impl FnOnce(&mut Plan)) -> Self {
        Self::start(by_id(Fold::Exact), |plan| {
            plan.pattern = PAGES;
            configure(plan);
        })
        .await
    }

    async fn start(grouping: Grouping, configure: impl FnOnce(&mut Plan)) -> Self {
        let (steps, feed) = mpsc::unbounded_channel();
        let rig = Rig::start(|plan| {
            plan.feed = Some(Arc::new(Feed(Mutex::new(feed))));
            plan.script.fill(10);
            configure(plan);
        });
        let followed = Self { rig, steps, grouping };
        followed.declare(vec![followed.grouping.clone()]).await;
        followed.feed(|changes| changes.source_followed(0, Continuity::Gap)).await;
        followed.until_ready().await;
        followed
    }

    /// Runs `work` in the feed.
    async fn run<T: Send + 'static>(
        &self,
        work: impl for<'a> FnOnce(&'a Changes) -> Work<'a, T> + Send + 'static,
    ) -> T {
        let (done, result) = oneshot::channel();
        let step: Step = Box::new(|changes| Box::pin(async { _ = done.send(work(changes).await) }));
        assert!(self.steps.send(step).is_ok());
        timeout(ms(60_000), result).await.unwrap().unwrap()
    }

    /// Calls `report` in the feed, and lets the source apply what it reported.
    async fn feed<T: Send + 'static>(&self, report: impl FnOnce(&Changes) -> T + Send + 'static) -> T {
        let result = self.run(|changes| Box::pin(async { report(changes) })).await;
        pass(1).await;
        result
    }

    async fn declare(&self, groupings: Vec<Grouping>) {
        self.feed(move |changes| changes.declare_groupings(0, &groupings)).await;
    }

    async fn report(&self, id: impl Display) {
        let grouping = self.grouping.clone();
        let id = id.to_string();
        self.feed(move |changes| changes.group_changed(0, &grouping, &[id.as_bytes()])).await;
    }

    async fn commit(&self, id: impl Display, row: impl Display) {
        self.script().put(&id, row.to_string());
        self.report(id).await;
    }

    fn stream(&self) -> StreamStatus {
        self.source.status().stream.unwrap()
    }
}
