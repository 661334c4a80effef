//! A private server, and the sending of a flood at it in both ways.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Fallible;
use super::caller::{Caller, TIMEOUT};
use super::flood::Flood;
use super::loader::CountingLoader;
use crate::config::Config;
use crate::query_counter::QueryCounts;
use crate::serve::Running;

/// More than any flood has callers, so that the client holds none of them back.
const UNSENT_REQUESTS: usize = 4096;

pub(super) struct Outcome {
    pub flood: Flood,
    pub cache_aside: QueryCounts,
    pub tidewall: QueryCounts,
}

pub(super) struct Trial {
    running: Running,
    loader: Arc<CountingLoader>,
    cache_aside: Caller,
    /// Kept from one flood to the next, so that none waits for files to be freed.
    connections: Vec<MultiplexedConnection>,
}

impl Trial {
    pub fn start(mut config: Config) -> Fallible<Self> {
        let source = &mut config.sources[0];
        let loader = Arc::new(CountingLoader::new(Arc::clone(&source.loader)));
        source.loader = loader.clone();
        let pattern = Arc::new(source.definition.key.clone());
        let cache_aside = Caller::CacheAside { database: loader.clone(), pattern };
        Ok(Self { running: Running::start(config)?, loader, cache_aside, connections: Vec::new() })
    }

    pub fn maxclients(&self) -> usize {
        self.running.server.settings().maxclients
    }

    /// Gives what it cost the database to build the gate.
    pub async fn wait_until_ready(&self) -> Fallible<QueryCounts> {
        wait_until("the gate was built", || self.running.server.shield.is_ready()).await?;
        Ok(self.loader.take())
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
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT))
            .set_pipeline_buffer_size(UNSENT_REQUESTS);
        while self.connections.len() < wanted {
            self.connections.push(client.get_multiplexed_async_connection_with_config(&options).await?);
        }
        Ok(())
    }

    async fn measure(&self, flood: &Flood, caller: &Caller) -> Fallible<QueryCounts> {
        let connections = self.connections[..flood.connections].iter().cycle();
        let mut callers: JoinSet<_> = (flood.callers.iter().zip(connections))
            .map(|(ids, connection)| caller.clone().check_all(connection.clone(), ids.clone()))
            .collect();
        while let Some(checked) = callers.join_next().await {
            checked?.map_err(|problem| format!("in the {} flood, {problem}", flood.name))?;
        }
        // Background queries, such as the gate's audits, count against the flood that caused them.
        let origins = self.running.server.shield.origins();
        let is_idle =
            || origins.iter().map(|origin| origin.status()).all(|status| status.queued + status.running == 0);
        wait_until("the last query ended", is_idle).await?;
        Ok(self.loader.take())
    }
}

async fn wait_until(what: &str, condition: impl Fn() -> bool) -> Result<(), String> {
    let polling = async {
        while !condition() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(TIMEOUT, polling).await.map_err(|_| format!("waited {TIMEOUT:?} in vain until {what}"))
}
