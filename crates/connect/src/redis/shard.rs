//! What a [link](super::link) knows of one primary: which run of it this is, and whether it answers.

use std::io;

use redis::{InfoDict, Value};
use tokio::sync::watch;
use xxhash_rust::xxh3::xxh3_64;

use super::Address;
use super::pool::Pool;

/// Stands for a primary from its start, or its promotion, until it stops or is demoted. It loses no write meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Run(pub u64);

impl Run {
    /// Gives nothing for a server that does not say, as when INFO is forbidden.
    pub async fn ask(pool: &Pool, primary: &Address) -> io::Result<Option<Self>> {
        let mut questions = redis::pipe();
        questions.cmd("INFO").arg("server").cmd("INFO").arg("replication");
        let replies = pool.send(primary, &questions).await?;
        let field =
            |reply: &Value, name| redis::from_redis_value_ref::<InfoDict>(reply).ok()?.get::<String>(name);
        // A promotion changes both replication ids, but the first also changes when a replica or a backup connects.
        let ids = field(&replies[0], "run_id").zip(field(&replies[1], "master_replid2"));
        Ok(ids.map(|(process, promotion)| Self(xxh3_64(format!("{process} {promotion}").as_bytes()))))
    }
}

pub(super) struct Shard {
    /// As it was last seen, which for a shard that is down may have been by an earlier link.
    pub run: Option<Run>,
    /// Why it is down.
    outage: watch::Sender<Option<String>>,
}

impl Shard {
    pub fn new(run: Option<Run>) -> Self {
        Self { run, outage: watch::Sender::new(None) }
    }

    pub fn is_up(&self) -> bool {
        self.outage.borrow().is_none()
    }

    pub fn outage(&self) -> Option<String> {
        self.outage.borrow().clone()
    }

    /// Waits until it is down, and gives the cause.
    pub async fn down(&self) -> io::Error {
        let mut outage = self.outage.subscribe();
        let cause = outage.wait_for(Option::is_some).await.expect("the shard holds the sender");
        io::Error::other(cause.clone().unwrap_or_default())
    }

    pub fn mark_down(&self, cause: &io::Error) {
        if self.outage.send_replace(Some(cause.to_string())).is_none() {
            tracing::warn!("a shard of the shared tier is down, so its keys load on their own: {cause}");
        }
    }

    pub fn mark_up(&self, address: &Address) {
        if self.outage.send_replace(None).is_some() {
            tracing::info!("the shard at {address} is back");
        }
    }
}
