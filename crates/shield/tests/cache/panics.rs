//! Panics in the application's code and in background work.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidewall_shield::{Cache, CacheError, CacheValue, LoadError, Loaded, Loader, Raw, SourceKey};

use crate::rig::*;

/// `e` cannot be encoded, and `d` cannot be decoded.
#[derive(Debug, PartialEq)]
struct Touchy(u8);

impl CacheValue for Touchy {
    fn encode(&self) -> Result<Raw, Box<dyn Error + Send + Sync>> {
        assert_ne!(self.0, b'e');
        Ok(vec![self.0].into())
    }

    fn decode(bytes: Raw) -> Result<Self, Box<dyn Error + Send + Sync>> {
        assert_ne!(bytes[0], b'd');
        Ok(Self(bytes[0]))
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_applications_code_fails_that_call_alone() {
    let cache: Cache<u8, Touchy> =
        start(Cache::builder("letter", "letter:{code}").load(|code: u8| async move {
            assert_ne!(code, b'l');
            Ok::<_, Infallible>(Some(Touchy(code)))
        }));
    for code in [b'l', b'e'] {
        assert!(matches!(cache.get(&code).await, Err(CacheError::Origin(_))));
    }
    let clone = cache.clone();
    assert!(tokio::spawn(async move { clone.get(&b'd').await }).await.unwrap_err().is_panic());

    cache.insert(&b'a', &Touchy(b'x')).await.unwrap();
    let clone = cache.clone();
    assert!(
        tokio::spawn(async move { clone.insert(&b'a', &Touchy(b'e')).await }).await.unwrap_err().is_panic()
    );
    assert_eq!(cache.get(&b'a').await.unwrap(), Some(Touchy(b'a')));
}

/// Panics in the dispatcher once its table is down.
struct Saboteur(Table);

#[async_trait]
impl Loader for Saboteur {
    fn batch_limit(&self) -> usize {
        assert!(!self.0.state().is_down, "as scripted");
        1
    }

    async fn load(&self, _: &[SourceKey], _: Duration) -> Result<Vec<Loaded>, LoadError> {
        Ok(vec![Loaded::Found("\"v\"".into())])
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_dispatcher_stops_the_cache_with_an_error() {
    let table = Table::default();
    let names: Names = start(Cache::builder("name", "name:{id}").loader(Arc::new(Saboteur(table.clone()))));
    assert_eq!(names.get(&1).await.unwrap().as_deref(), Some("v"));
    table.state().is_down = true;
    for outcome in [names.get(&2).await.map(drop), names.get(&1).await.map(drop), names.invalidate(&1).await]
    {
        assert!(
            matches!(&outcome, Err(CacheError::Stopped(cause)) if cause.contains("dispatcher")),
            "{outcome:?}"
        );
    }
    names.ready().await;
    assert!(!names.is_ready());
}

#[test]
fn a_cache_that_outlives_its_runtime_says_so() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let names = runtime().block_on(async {
        let names = Table::of(3).single("name").start().unwrap();
        names.get(&1).await.unwrap();
        names
    });
    let outcome = runtime().block_on(names.get(&1));
    assert!(matches!(&outcome, Err(CacheError::Stopped(cause)) if cause.contains("runtime")), "{outcome:?}");
}
