//! The two ways in which an application reads a product.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tidewall_shield::{Loaded, Loader, Pattern};

use super::shop;

/// How long a caller waits for the cache or the database. A slow machine should finish the demo too.
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);
const TTL_SECONDS: u64 = 600;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
pub(super) enum Caller {
    /// GET, and on a miss query the database and SET. Its keys match no source, so the cache acts as Redis.
    CacheAside { database: Arc<dyn Loader>, pattern: Arc<Pattern> },
    /// GET.
    ReadThrough,
}

impl Caller {
    /// Reads each product in turn, and fails at the first wrong reply.
    pub async fn check_all(self, mut cache: MultiplexedConnection, ids: Vec<u32>) -> Result<(), String> {
        for id in ids {
            let key = shop::key(id);
            let expected = shop::json(id);
            let reply = self.read(&mut cache, &key).await.map_err(|error| format!("{key}: {error}"))?;
            if reply != expected {
                return Err(format!("{key}: the reply was {reply:?}, not {expected:?}"));
            }
        }
        Ok(())
    }

    async fn read(&self, cache: &mut MultiplexedConnection, key: &str) -> Result<Option<String>, Failure> {
        let Self::CacheAside { database, pattern } = self else { return Ok(cache.get(key).await?) };
        let plain_key = format!("plain:{key}");
        if let Some(cached) = cache.get(&plain_key).await? {
            return Ok(Some(cached));
        }
        let row = pattern.parse(key.as_bytes()).ok_or("this is not a product's key")?;
        match database.load(&[row], TIMEOUT).await?.pop().ok_or("the database gave no answer")? {
            Loaded::Found(value) => {
                let () = cache.set_ex(&plain_key, &value[..], TTL_SECONDS).await?;
                Ok(Some(String::from_utf8(value.into())?))
            }
            Loaded::Absent => Ok(None),
            Loaded::Failed(cause) => Err(cause.into()),
        }
    }
}
