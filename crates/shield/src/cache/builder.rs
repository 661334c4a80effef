//! Declaring one cache.

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::closures::{Batch, Listed, Pages, Single};
use super::group::{CacheDeclaration, GroupSettings};
use super::{Cache, CacheGroup, CacheKey, CacheValue, StartError};
use crate::api::{
    Consistency, GateOptions, Limits, Loader, Pattern, PatternError, SharedOptions, SharedTier, SourceOptions,
};
use crate::feed::ChangeFeed;

/// Declares a [`Cache`]. Only a loader is required; the defaults are those of a Tidewall server's sources.
#[must_use = "nothing happens until it is started"]
pub struct CacheBuilder<K, V> {
    name: String,
    pattern: Result<Pattern, PatternError>,
    loader: Option<Arc<dyn Loader>>,
    keys: Option<Pages<K>>,
    warm_keys: Option<Pages<K>>,
    options: SourceOptions,
    origin: OriginChoice,
    /// What a group decides for its members, and a lone cache for itself.
    pub(super) alone: GroupSettings,
    values: PhantomData<fn() -> V>,
}

/// Whose limits a cache's queries count against.
pub(super) enum OriginChoice {
    Own(Limits),
    Group(String),
}

impl<K: CacheKey, V: CacheValue> CacheBuilder<K, V> {
    pub(super) fn new(name: String, pattern: &str) -> Self {
        Self {
            name,
            pattern: pattern.parse(),
            loader: None,
            keys: None,
            warm_keys: None,
            options: SourceOptions::default(),
            origin: OriginChoice::Own(Limits::default()),
            alone: GroupSettings::default(),
            values: PhantomData,
        }
    }

    /// Loads one key at a time. `Ok(None)` says that there is no such row.
    ///
    /// A load runs in a task of its own, and outlives a caller who gives up. Its error's text goes to every
    /// caller who waits for it, and to logs. After [`Limits::timeout`] callers get an error, but the load keeps
    /// its place within the limits until it ends, or is dropped at five times the timeout.
    pub fn load<F, E: Display>(self, load: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<V>, E>> + Send + 'static,
    {
        self.loader(Arc::new(Single::new(load)))
    }

    /// As [`load`](Self::load), for up to `most_keys` different keys at a time. Misses that are pending
    /// settings share a call, and a lone miss is not delayed.
    ///
    /// It gives the rows that exist, in any order. A row answers only the key that it is given with, byte for
    /// byte, and the other keys are absent.
    ///
    /// ```
    /// # use std::collections::HashMap;
    /// # use tidewall_shield::Cache;
    /// # async fn select_names(ids: Vec<u64>) -> std::io::Result<HashMap<u64, String>> {
    /// #     Ok(ids.into_iter().filter(|&id| id < 3).map(|id| (id, format!("n{id}"))).collect())
    /// # }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let names: Cache<u64, String> = Cache::builder("name", "name:{id:int}").load_batch(500, select_names).start()?;
    ///
    /// assert_eq!(names.get_many(&[1, 2, 3]).await?, [Some("n1".into()), Some("n2".into()), None]);
    /// assert_eq!(names.origin_status().queries, 1);
    /// # Ok(()) }
    /// ```
    pub fn load_batch<F, I, E: Display>(
        self,
        most_keys: usize,
        load: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = (K, V)> + 'static,
    {
        let Ok(pattern) = &self.pattern else { return self };
        let batch = Batch::new(load, most_keys, pattern);
        self.loader(Arc::new(batch))
    }

    /// Loads through a [`Loader`], such as one of `tidewall-connect`'s, which must be made for the same pattern.
    pub fn loader(self, loader: Arc<dyn Loader>) -> Self {
        Self { loader: Some(loader), ..self }
    }

    /// Lists every key that has a value, for the [gate](Self::gate) and [warm-up](Self::warm).
    pub fn keys<F, I, E: Display>(self, list: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = K> + 'static,
    {
        Self { keys: Some(Pages::one(list)), ..self }
    }

    /// As [`keys`](Self::keys), for more keys than should be held at once. It is given the last key of the
    /// page before, as for `WHERE id > $1 ORDER BY id LIMIT 10000`, and ends the listing with an empty page.
    pub fn key_pages<F, I, E: Display>(self, page: impl Fn(Option<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = K> + 'static,
    {
        Self { keys: Some(Pages::new(page)), ..self }
    }

    /// Answers for keys that the listing lacks without a query, from a Bloom filter. A new row's key must be
    /// [invalidated](Cache::invalidate) or [inserted](Cache::insert), unless a feed is [followed](Self::follow).
    ///
    /// ```
    /// # use std::convert::Infallible;
    /// # use tidewall_shield::{Cache, Served};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let squares = Cache::builder("square", "square:{n:int}")
    ///     .load(|n: u64| async move { Ok::<_, Infallible>((n < 100).then(|| n * n)) })
    ///     .keys(|| async { Ok::<_, Infallible>(0..100) })
    ///     .gate()
    ///     .warm()
    ///     .start()?;
    /// squares.ready().await;
    ///
    /// assert_eq!(squares.lookup(&9).await?.served, Served::Hit);
    /// assert_eq!(squares.lookup(&12_345).await?.served, Served::Gated);
    /// # Ok(()) }
    /// ```
    pub fn gate(self) -> Self {
        self.gate_with(GateOptions::default())
    }

    /// As [`gate`](Self::gate), with another error rate or period of rebuilding.
    pub fn gate_with(mut self, options: GateOptions) -> Self {
        self.options.gate = Some(options);
        self
    }

    /// Loads the listed keys at the start, until memory is nearly full.
    pub fn warm(mut self) -> Self {
        self.options.warm = true;
        self
    }

    /// As [`warm`](Self::warm), for these keys alone, the most wanted first.
    pub fn warm_keys<F, I, E: Display>(self, list: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = K> + 'static,
    {
        Self { warm_keys: Some(Pages::one(list)), ..self }.warm()
    }

    /// How long a value is fresh; `None` is for ever. The default is five minutes.
    pub fn ttl(mut self, ttl: impl Into<Option<Duration>>) -> Self {
        self.options.ttl = ttl.into();
        self
    }

    /// Shortens each TTL by a uniform share up to this, from 0 to 1. The default is 0.1.
    pub fn jitter(mut self, share: f64) -> Self {
        self.options.jitter = share;
        self
    }

    /// How long absence is remembered; zero turns that off. The default is 30 seconds.
    pub fn null_ttl(mut self, ttl: Duration) -> Self {
        self.options.null_ttl = ttl;
        self
    }

    /// For this long past its TTL a value is still served at once, while one refresh runs.
    pub fn stale_while_revalidate(mut self, window: Duration) -> Self {
        self.options.stale_while_revalidate = window;
        self
    }

    /// For this long past its TTL a value is still served if its load fails or is shed.
    pub fn stale_if_error(mut self, window: Duration) -> Self {
        self.options.stale_if_error = window;
        self
    }

    /// Whether a key read in the last quarter of its life is reloaded in the background. It is by default.
    pub fn refresh_ahead(mut self, is_on: bool) -> Self {
        self.options.refresh_ahead = is_on;
        self
    }

    /// Reloads the resident keys, spread over each period.
    pub fn refresh_every(mut self, period: Duration) -> Self {
        self.options.refresh_every = Some(period);
        self
    }

    /// With [`Consistency::Strict`], each read shows every commit from before it. The cache must
    /// [follow](Self::follow) a feed.
    pub fn consistency(mut self, consistency: Consistency) -> Self {
        self.options.consistency = consistency;
        self
    }

    /// Compares this many resident keys a second with the origin, and drops those that are stale. Zero turns that
    /// off. The default is one batch a minute if the cache follows a feed, and otherwise none.
    pub fn audit(mut self, keys_per_second: f64) -> Self {
        self.options.audit = Some(keys_per_second);
        self
    }

    /// The Redis database number of the keys. It matters only when sharing with servers whose source has a `db`.
    pub fn db(mut self, db: usize) -> Self {
        self.options.db = db;
        self
    }

    /// Limits this cache's queries. The default is 16 at once, and a timeout of two seconds.
    pub fn limits(self, limits: Limits) -> Self {
        Self { origin: OriginChoice::Own(limits), ..self }
    }

    /// In place of limits of its own, shares the limits and breaker of a [group's origin](CacheGroup::origin).
    pub fn origin(self, name: impl Into<String>) -> Self {
        Self { origin: OriginChoice::Group(name.into()), ..self }
    }

    /// See [`CacheGroup::max_memory`].
    pub fn max_memory(mut self, bytes: usize) -> Self {
        self.alone.max_memory = Some(bytes);
        self
    }

    /// See [`CacheGroup::shared`].
    pub fn shared(self, tier: Arc<dyn SharedTier>) -> Self {
        self.shared_with(tier, SharedOptions::default())
    }

    /// See [`CacheGroup::shared_with`].
    pub fn shared_with(mut self, tier: Arc<dyn SharedTier>, options: SharedOptions) -> Self {
        self.alone.shared = Some((tier, options));
        self
    }

    /// Stands for the shape of the values in a shared tier. Change it when `V` or the query changes, so that two
    /// releases never read each other's entries. Invalidations reach both. The default, 0, stands for the
    /// [loader's own](Loader::fingerprint).
    pub fn fingerprint(mut self, fingerprint: u64) -> Self {
        self.options.fingerprint = fingerprint;
        self
    }

    /// See [`CacheGroup::follow`].
    pub fn follow(mut self, feed: Arc<dyn ChangeFeed>) -> Self {
        self.alone.feeds.push(feed);
        self
    }

    /// Starts the cache by itself. Loads and background work run on the current Tokio runtime, until the last
    /// clone of the cache is dropped.
    pub fn start(mut self) -> Result<Cache<K, V>, StartError> {
        CacheGroup::of(std::mem::take(&mut self.alone)).start(self)
    }

    pub(super) fn into_declaration(self) -> Result<CacheDeclaration, StartError> {
        let Self { name, pattern, loader, keys, warm_keys, options, origin, alone, .. } = self;
        let pattern = pattern.map_err(|cause| StartError::Pattern { cache: name.clone(), cause })?;
        let placeholders = pattern.placeholders().len();
        if placeholders != K::PARTS {
            return Err(StartError::KeyParts { cache: name, placeholders, parts: K::PARTS });
        }
        let loader = match loader {
            None => return Err(StartError::NoLoader(name)),
            Some(loader) if loader.gives_hashes() => return Err(StartError::Hashes(name)),
            Some(loader) => Arc::new(Listed { loader, pattern: pattern.clone(), all: keys, warm: warm_keys }),
        };
        Ok(CacheDeclaration { name, pattern, loader, options, origin, alone })
    }
}
