//! A private server, and the sending of a flood at it in both ways.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Fallible;
use super::caller::{Caller, PATIENCE};
use super::flood::Flood;
use super::meter::{Meter, Reading};
use crate::config::Config;
use crate::serve::Running;

/// More than any flood has callers, so that the client holds none of them back.
const UNSENT_REQUESTS: usize = 4096;

pub(super) struct Outcome {
    pub flood: Flood,
    pub cache_aside: Reading,
    pub tidewall: Reading,
}

pub(super) struct Trial {
    running: Running,
    meter: Arc<Meter>,
    cache_aside: Caller,
    /// Kept from one flood to the next, so that none waits for files to be freed.
    connections: Vec<MultiplexedConnection>,
}

impl Trial {
    pub fn start(mut config: Config) -> Fallible<Self> {
        let source = &mut config.sources[0];
        let meter = Arc::new(Meter::new(Arc::clone(&source.loader)));
        source.loader = meter.clone();
        let pattern = Arc::new(source.definition.key.clone());
        let cache_aside = Caller::CacheAside { database: meter.clone(), pattern };
        Ok(Self { running: Running::start(config)?, meter, cache_aside, connections: Vec::new() })
    }

    pub fn maxclients(&self) -> usize {
        self.running.server.settings().maxclients
    }

    /// Gives what it cost the database to build the gate.
    pub async fn wait_until_ready(&self) -> Fallible<Reading> {
        wait_until("the gate was built", || self.running.server.shield.is_ready()).await?;
        Ok(self.meter.take())
    }

    pub async fn send(&mut self, flood: Flood) -> Fallible<Outcome> {
        self.connect(flood.connections).await?;
        let cache_aside = self.measure(&flood, &self.cache_aside).await?;
        let tidewall = self.measure(&flood, &Caller::ReadThrough).await?;
        Ok(Outcome { flood, cache_aside, tidewall })
    }

    pub fn stop(self) {
        self.running.stop();
    }

    async fn connect(&mut self, wanted: usize) -> Fallible<()> {
        let client = Client::open(format!("redis://{}", self.running.addresses[0]))?;
        let options = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE))
            .set_pipeline_buffer_size(UNSENT_REQUESTS);
        while self.connections.len() < wanted {
            self.connections.push(client.get_multiplexed_async_connection_with_config(&options).await?);
        }
        Ok(())
    }

    async fn measure(&self, flood: &Flood, caller: &Caller) -> Fallible<Reading> {
        let connections = self.connections[..flood.connections].iter().cycle();
        let mut callers: JoinSet<_> = (flood.callers.iter().zip(connections))
            .map(|(ids, connection)| caller.clone().check_all(connection.clone(), ids.clone()))
            .collect();
        while let Some(checked) = callers.join_next().await {
            checked?.map_err(|problem| format!("in the {} flood, {problem}", flood.name))?;
        }
        // Background queries, such as the gate's audits, count against the flood that caused them.
        let origins = self.running.server.shield.origins();
        let is_idle = || origins.iter().map(|origin| origin.status()).all(|at| at.queued + at.running == 0);
        wait_until("the last query ended", is_idle).await?;
        Ok(self.meter.take())
    }
}

async fn wait_until(what: &str, holds: impl Fn() -> bool) -> Result<(), String> {
    let polling = async {
        while !holds() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, polling).await.map_err(|_| format!("waited {PATIENCE:?} in vain until {what}"))
}
