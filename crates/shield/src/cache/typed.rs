//! The cache that a program holds.

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::error::printable;
use super::handle::{Handle, KEYS_AT_ONCE, Read};
use super::key::KeyFormat;
use super::{CacheBuilder, CacheError, CacheKey, CacheValue, KeyWriter, Raw};
use crate::api::{Explanation, OriginStatus, Served, SharedStatus, SourceStatus};
use crate::registry::Shield;
use crate::source::Source;

const POLL_READINESS_EVERY: Duration = Duration::from_millis(5);

/// A read-through cache of `V` by `K`, which protects the origin that it loads from.
///
/// Clones are cheap and share everything. Every method is safe to cancel. Keys can be given in a borrowed
/// form, such as `&str` for `String`.
pub struct Cache<K, V> {
    handle: Arc<Handle>,
    types: PhantomData<fn(K) -> V>,
}

/// A value or an absence, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer<V> {
    /// `None` if the origin has no such row.
    pub value: Option<V>,
    pub served: Served,
}

impl<K: CacheKey, V: CacheValue> Cache<K, V> {
    /// Declares a cache. `name` appears in errors and logs. `pattern`, such as `user:{id:int}`, spells its keys:
    /// it has a placeholder for each part of `K`. `{name}` takes text without a colon, `{name:int}` an integer
    /// and `{name:rest}` any text. No part may be empty.
    pub fn builder(name: impl Into<String>, pattern: &str) -> CacheBuilder<K, V> {
        CacheBuilder::new(name.into(), pattern)
    }

    pub(super) fn new(shield: Arc<Shield>, source: Arc<Source>) -> Self {
        let format = KeyFormat::new(source.pattern());
        Self { handle: Arc::new(Handle { shield, source, format }), types: PhantomData }
    }

    /// The key's value, loaded if need be, or `None` if the origin has no such row.
    #[inline]
    pub async fn get<Q: CacheKey + ?Sized>(&self, key: &Q) -> Result<Option<V>, CacheError>
    where
        K: Borrow<Q>,
    {
        self.read(key, |answer| answer.value).await
    }

    /// As [`get`](Self::get), and says where the answer came from.
    #[inline]
    pub async fn lookup<Q: CacheKey + ?Sized>(&self, key: &Q) -> Result<Answer<V>, CacheError>
    where
        K: Borrow<Q>,
    {
        self.read(key, |answer| answer).await
    }

    /// The values of the keys, in order. Misses load settings, a thousand at a time. One error fails them all.
    pub async fn get_many<'k, Q: CacheKey + ?Sized>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> Result<Vec<Option<V>>, CacheError>
    where
        K: Borrow<Q>,
    {
        let mut values = Vec::new();
        for keys in Vec::from_iter(keys).chunks(KEYS_AT_ONCE) {
            for answer in self.read_all(keys).await {
                values.push(answer?.value);
            }
        }
        Ok(values)
    }

    /// As [`get_many`](Self::get_many), with each key's own answer or error.
    pub async fn lookup_many<'k, Q: CacheKey + ?Sized>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> Vec<Result<Answer<V>, CacheError>>
    where
        K: Borrow<Q>,
    {
        let mut answers = Vec::new();
        for keys in Vec::from_iter(keys).chunks(KEYS_AT_ONCE) {
            answers.extend(self.read_all(keys).await);
        }
        answers
    }

    /// Replaces the cached value, after the application has written the row. A load under way is voided.
    ///
    /// Where two writers of one row can race, [`invalidate`](Self::invalidate) is safer: the later insert
    /// wins here, whichever write won in the origin.
    pub async fn insert<Q: CacheKey + ?Sized>(&self, key: &Q, value: &V) -> Result<(), CacheError>
    where
        K: Borrow<Q>,
    {
        let key = self.handle.format.key_of(key);
        let encoded = catch_unwind(AssertUnwindSafe(|| value.encode())).unwrap_or_else(|panic| {
            // The row has changed all the same.
            let _ = self.handle.invalidate(&key);
            resume_unwind(panic)
        });
        let stored = match encoded {
            Ok(bytes) => self.handle.put(&key, &bytes),
            Err(cause) => {
                let error = CacheError::Encode { key: printable(key.text()), cause: cause.into() };
                self.handle.invalidate(&key).and(Err(error))
            }
        };
        stored.and(self.handle.published(self.handle.digest_of(&key).as_slice()).await)
    }

    /// Call it after changing, inserting or deleting the key's row. It drops the value, stale copy and null,
    /// voids a load under way, and tells the gate that the key may exist.
    ///
    /// With a shared tier it returns once the tier has the invalidation. If that fails, the invalidation still
    /// holds in this process, and is sent when the tier is back.
    pub async fn invalidate<Q: CacheKey + ?Sized>(&self, key: &Q) -> Result<(), CacheError>
    where
        K: Borrow<Q>,
    {
        self.invalidate_many([key]).await
    }

    /// As [`invalidate`](Self::invalidate), waiting for the shared tier once. A key that does not fit the
    /// pattern is reported, and does not stop the others.
    pub async fn invalidate_many<'k, Q: CacheKey + ?Sized>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> Result<(), CacheError>
    where
        K: Borrow<Q>,
    {
        let mut outcome = Ok(());
        let mut digests = Vec::new();
        for key in keys {
            let key = self.handle.format.key_of(key);
            outcome = outcome.and(self.handle.invalidate(&key));
            digests.extend(self.handle.digest_of(&key));
        }
        outcome.and(self.handle.published(&digests).await)
    }

    /// Invalidates every key, in constant time. The gate stands open until it is rebuilt.
    pub async fn invalidate_all(&self) -> Result<(), CacheError> {
        self.handle.check_health()?;
        self.handle.shield.invalidate_source(self.name());
        self.handle.published(&[]).await
    }

    /// The same cache with its values as they are stored: for sending JSON on without decoding it.
    pub fn raw(&self) -> Cache<K, Raw> {
        Cache { handle: Arc::clone(&self.handle), types: PhantomData }
    }

    /// What memory knows of a key. It loads nothing, and does not count as a read.
    pub fn explain<Q: CacheKey + ?Sized>(&self, key: &Q) -> Result<Explanation, CacheError>
    where
        K: Borrow<Q>,
    {
        Ok(self.handle.source.explain(self.handle.checked_key(&self.handle.format.key_of(key))?))
    }

    #[inline(always)]
    async fn read<T>(
        &self,
        key: &(impl CacheKey + ?Sized),
        finish: impl FnOnce(Answer<V>) -> T,
    ) -> Result<T, CacheError> {
        {
            let mut written = KeyWriter::new();
            self.handle.format.write(key, &mut written);
            if let Some(read) = self.handle.read_memory(&written) {
                return decode(&written, read).map(finish);
            }
        }
        // Boxed, so that the future of a hit is a few words long.
        Box::pin(self.load(key)).await.map(finish)
    }

    async fn load(&self, key: &(impl CacheKey + ?Sized)) -> Result<Answer<V>, CacheError> {
        let written = self.handle.format.key_of(key);
        decode(&written, self.handle.load(&written).await)
    }

    async fn read_all<Q: CacheKey + ?Sized>(&self, keys: &[&Q]) -> Vec<Result<Answer<V>, CacheError>> {
        let written = Vec::from_iter(keys.iter().map(|&key| self.handle.format.key_of(key)));
        let reads = self.handle.read_all(&written).await;
        written.iter().zip(reads).map(|(key, read)| decode(key, read)).collect()
    }
}

impl<K, V> Cache<K, V> {
    pub fn name(&self) -> &str {
        self.handle.source.name()
    }

    /// Whether the gate is built, warm-up is done, and any change feed and shared tier are connected. Reads
    /// are right before that too, but cost the origin more.
    pub fn is_ready(&self) -> bool {
        self.handle.shield.fault().is_none() && self.handle.source.is_ready()
    }

    /// Waits until it [is ready](Self::is_ready), for as long as that takes, or has [stopped](CacheError::Stopped).
    pub async fn ready(&self) {
        while !self.is_ready() && self.handle.shield.fault().is_none() {
            tokio::time::sleep(POLL_READINESS_EVERY).await;
        }
    }

    /// Returns once every commit that the database had acknowledged before this call shows in all later reads: of each
    /// followed cache of its origin, and in every process that shares the tier. Callers share their questions.
    ///
    /// # Errors
    /// If the cache [follows](CacheBuilder::follow) no feed, or that cannot be had within the origin's timeout.
    pub async fn sync(&self) -> Result<(), CacheError> {
        self.handle.sync().await
    }

    /// Warms up again. Says whether the cache has a listing to do it from.
    pub fn warm(&self) -> bool {
        self.handle.source.warm()
    }

    /// Counts of keys and reads, and the state of the gate, warm-up and change feed. It briefly holds up all
    /// readers, so it is for metrics and not for each request.
    pub fn status(&self) -> SourceStatus {
        self.handle.source.status()
    }

    /// Counts of queries and the breaker's state, over all caches that share the origin.
    pub fn origin_status(&self) -> OriginStatus {
        self.handle.source.origin().status()
    }

    /// The state and counts of the link to the shared tier, if there is one, over all caches of its group.
    pub fn shared_status(&self) -> Option<SharedStatus> {
        self.handle.shield.shared_status()
    }

    /// The bytes that count against `max_memory`, over all caches of its group.
    pub fn used_memory(&self) -> usize {
        self.handle.shield.store().budget().used()
    }
}

#[inline(always)]
fn decode<V: CacheValue>(key: &KeyWriter, read: Read) -> Result<Answer<V>, CacheError> {
    let Answer { value, served } = read?;
    match value.map(V::decode).transpose() {
        Ok(value) => Ok(Answer { value, served }),
        Err(cause) => Err(CacheError::Decode { key: printable(key.text()), cause: cause.into() }),
    }
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self { handle: Arc::clone(&self.handle), types: PhantomData }
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pattern = self.handle.source.pattern().to_string();
        f.debug_struct("Cache").field("name", &self.name()).field("pattern", &pattern).finish_non_exhaustive()
    }
}
