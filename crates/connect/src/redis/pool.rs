//! One pipelined connection to each server that is in use.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Pipeline, RedisConnectionInfo, ServerError, Value};
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::dial::{self, TIMEOUT};
use super::{Address, Deployment};

/// Closes when dropped.
struct Connection {
    sender: MultiplexedConnection,
    driver: JoinHandle<()>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

pub(super) struct Pool {
    pub deployment: Deployment,
    connections: Mutex<HashMap<Address, Arc<OnceCell<Connection>>>>,
}

/// Streams come logged in, so the driver has nothing to say first.
pub(super) fn no_handshake() -> RedisConnectionInfo {
    RedisConnectionInfo::default().set_skip_set_lib_name()
}

/// A server's error as it was sent.
pub(super) fn error_text(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}

impl Pool {
    pub fn new(deployment: Deployment) -> Self {
        Self { deployment, connections: Mutex::default() }
    }

    /// A reply for each command, the server's errors among them. A connection that fails is not used again.
    pub async fn send(&self, address: &Address, commands: &Pipeline) -> io::Result<Vec<Value>> {
        let cell = Arc::clone(self.connections.lock().entry(address.clone()).or_default());
        let sending = async {
            let mut sender = cell.get_or_try_init(|| self.connect(address)).await?.sender.clone();
            let replies = sender.req_packed_commands(commands, 0, commands.len()).await;
            replies.map_err(|error| address.error(error))
        };
        let replies = timeout(TIMEOUT, sending).await.unwrap_or_else(|_| Err(dial::timed_out(address)));
        if replies.is_err() {
            self.connections.lock().retain(|_, kept| !Arc::ptr_eq(kept, &cell));
        }
        replies
    }

    /// As `send`, where an error from the server fails them all.
    pub async fn ask<T: redis::FromRedisValue>(
        &self,
        address: &Address,
        commands: &Pipeline,
    ) -> io::Result<T> {
        let replies = self.send(address, commands).await?;
        if let Some(Value::ServerError(error)) =
            replies.iter().find(|reply| matches!(reply, Value::ServerError(_)))
        {
            return Err(address.error(error_text(error)));
        }
        redis::from_redis_value(Value::Array(replies)).map_err(|_| address.error("the reply is not Redis's"))
    }

    async fn connect(&self, address: &Address) -> io::Result<Connection> {
        let Deployment { url, tls, .. } = &self.deployment;
        let is_sentinel = self.deployment.has_sentinels() && url.hosts.contains(address);
        let login = if is_sentinel { &url.sentinel_login } else { &url.login };
        let stream = dial::open(address, tls.as_ref(), login).await?;
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let opened = MultiplexedConnection::new_with_config(&no_handshake(), stream, config).await;
        let (sender, driver) = opened.map_err(|error| address.error(error))?;
        Ok(Connection { sender, driver: tokio::spawn(driver) })
    }
}
