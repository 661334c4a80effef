//! The application's closures, as a [`Loader`].

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::key::{self, CacheKey, KeyFormat};
use super::value::CacheValue;
use crate::api::{KeySink, Listing, LoadError, Loaded, Loader, Pacer, Pattern, SourceKey};
use crate::intake::Allowance;

type Query<T> = Pin<Box<dyn Future<Output = Result<T, LoadError>> + Send>>;
type Closure<A, T> = Box<dyn Fn(A) -> Query<T> + Send + Sync>;

/// Loads one key a query.
pub(super) struct Single<K, V>(Closure<K, Option<V>>);

/// Loads many keys a query.
pub(super) struct Batch<K, V> {
    load: Closure<Vec<K>, Vec<(K, V)>>,
    most_keys: usize,
    format: KeyFormat,
}

/// Gives the keys that follow a key, until it gives none.
pub(super) struct Pages<K>(Closure<Option<K>, Vec<K>>);

/// A loader, with listings that take the place of its own.
pub(super) struct Listed<K> {
    pub loader: Arc<dyn Loader>,
    pub pattern: Pattern,
    pub all: Option<Pages<K>>,
    pub warm: Option<Pages<K>>,
}

fn query<T, U, E: Display>(
    work: impl Future<Output = Result<T, E>> + Send + 'static,
    finish: fn(T) -> U,
) -> Query<U>
where
    T: 'static,
    U: 'static,
{
    // The alternate form adds the causes of an error that has a chain of them.
    Box::pin(async move { work.await.map(finish).map_err(|error| LoadError::new(format!("{error:#}"))) })
}

fn found(value: &impl CacheValue) -> Loaded {
    match value.encode() {
        Ok(bytes) => Loaded::Found(bytes.into()),
        Err(error) => Loaded::Failed(format!("the value cannot be encoded: {error}")),
    }
}

fn unparsed<K>() -> Loaded {
    Loaded::Failed(format!("the key does not parse as {}", std::any::type_name::<K>()))
}

impl<K: CacheKey, V: CacheValue> Single<K, V> {
    pub(super) fn new<F, E: Display>(load: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
    {
        Self(Box::new(move |key| query(load(key), |value| value)))
    }
}

#[async_trait]
impl<K: CacheKey, V: CacheValue> Loader for Single<K, V> {
    fn may_have_empty_values(&self) -> bool {
        false
    }

    async fn load(&self, keys: &[SourceKey], _: Duration) -> Result<Vec<Loaded>, LoadError> {
        let mut answers = Vec::new();
        for key in keys {
            answers.push(match key::parse(key) {
                Some(key) => self.0(key).await?.as_ref().map_or(Loaded::Absent, found),
                None => unparsed::<K>(),
            });
        }
        Ok(answers)
    }
}

impl<K: CacheKey, V: CacheValue> Batch<K, V> {
    pub(super) fn new<F, I, E: Display>(
        load: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
        most_keys: usize,
        pattern: &Pattern,
    ) -> Self
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = (K, V)> + 'static,
    {
        let load = Box::new(move |keys| query(load(keys), Vec::from_iter));
        Self { load, most_keys, format: KeyFormat::new(pattern) }
    }
}

#[async_trait]
impl<K: CacheKey, V: CacheValue> Loader for Batch<K, V> {
    fn batch_limit(&self) -> usize {
        self.most_keys
    }

    fn may_have_empty_values(&self) -> bool {
        false
    }

    async fn load(&self, keys: &[SourceKey], _: Duration) -> Result<Vec<Loaded>, LoadError> {
        let mut answers = HashMap::new();
        let mut wanted = Vec::new();
        for key in keys {
            answers.entry(key.bytes.clone()).or_insert_with(|| match key::parse(key) {
                Some(parsed) => {
                    wanted.push(parsed);
                    Loaded::Absent
                }
                None => unparsed::<K>(),
            });
        }
        let rows = if wanted.is_empty() { Vec::new() } else { (self.load)(wanted).await? };
        for (key, value) in rows {
            let key = self.format.key_of(&key);
            if let Some(answer) = answers.get_mut(key.text()).filter(|_| key.round_trips()) {
                *answer = match answer {
                    Loaded::Absent => found(&value),
                    _ => Loaded::Failed("the loader gave several values for the key".into()),
                };
            }
        }
        Ok(keys.iter().map(|key| answers[key.as_bytes()].clone()).collect())
    }
}

impl<K: CacheKey> Pages<K> {
    pub(super) fn new<F, I, E: Display>(page: impl Fn(Option<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = K> + 'static,
    {
        Self(Box::new(move |after| query(page(after), Vec::from_iter)))
    }

    pub(super) fn one<F, I, E: Display>(list: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = K> + 'static,
    {
        Self(Box::new(move |after| match after {
            None => query(list(), Vec::from_iter),
            Some(_) => Box::pin(async { Ok(Vec::new()) }),
        }))
    }
}

impl<K> Listed<K> {
    fn pages(&self, listing: Listing) -> Option<&Pages<K>> {
        self.warm.as_ref().filter(|_| listing == Listing::Warm).or(self.all.as_ref())
    }
}

#[async_trait]
impl<K: CacheKey> Loader for Listed<K> {
    fn inner(&self) -> Option<&dyn Loader> {
        Some(&*self.loader)
    }

    async fn load(&self, keys: &[SourceKey], timeout: Duration) -> Result<Vec<Loaded>, LoadError> {
        self.loader.load(keys, timeout).await
    }

    async fn load_within(
        &self,
        keys: &[SourceKey],
        timeout: Duration,
        allowance: &Allowance,
    ) -> Result<Vec<Loaded>, LoadError> {
        self.loader.load_within(keys, timeout, allowance).await
    }

    fn lists(&self, listing: Listing) -> bool {
        self.pages(listing).is_some() || self.loader.lists(listing)
    }

    async fn list_in_pages(
        &self,
        listing: Listing,
        sink: KeySink<'_>,
        pacer: &mut dyn Pacer,
    ) -> Result<(), LoadError> {
        let Some(Pages(page)) = self.pages(listing) else {
            return self.loader.list_in_pages(listing, sink, pacer).await;
        };
        let format = KeyFormat::new(&self.pattern);
        let mut after = None;
        loop {
            let cursor = after.as_ref().map(|key| format.key_of(key).text().to_vec());
            let mut keys = page(after).await?;
            for key in &keys {
                // A key that does not fit the pattern cannot be read either.
                if let Some(key) = self.pattern.parse(format.key_of(key).text())
                    && let ControlFlow::Break(()) = sink(&Vec::from_iter(key.parts()))
                {
                    return Ok(());
                }
                tokio::task::coop::consume_budget().await;
            }
            let Some(last) = keys.pop() else { return Ok(()) };
            if cursor.as_deref() == Some(format.key_of(&last).text()) {
                return Err(LoadError::new("a page of keys ended with the key that it was to follow"));
            }
            after = Some(last);
            pacer.next_query().await;
        }
    }

    async fn count(&self) -> Result<Option<u64>, LoadError> {
        if self.all.is_some() { Ok(None) } else { self.loader.count().await }
    }
}
