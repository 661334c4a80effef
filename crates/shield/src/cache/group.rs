//! Starting caches that share a memory budget, origins' limits and a shared tier.

use std::sync::Arc;

use tidewall_store::{Store, StoreOptions};

use super::builder::OriginChoice;
use super::{Cache, CacheBuilder, CacheKey, CacheValue, StartError};
use crate::api::{Limits, Loader, Pattern, SharedOptions, SharedTier, SourceOptions};
use crate::feed::ChangeFeed;
use crate::registry::Shield;
use crate::runtime::Clock;

/// Starts several caches within one memory budget. Those that name the same origin share its limits and breaker.
///
/// ```
/// # use std::convert::Infallible;
/// # use tidewall_shield::{Cache, CacheGroup, Limits};
/// # async fn select_name(id: u64) -> Result<Option<String>, Infallible> { Ok(Some(format!("n{id}"))) }
/// # async fn select_stock(_: (String, u32)) -> Result<Option<u32>, Infallible> { Ok(Some(3)) }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let (names, stock) = CacheGroup::new()
///     .max_memory(256 << 20)
///     .origin("shop", Limits::default().max_concurrency(8))
///     .start((
///         Cache::builder("name", "name:{id:int}").origin("shop").load(select_name),
///         Cache::builder("stock", "stock:{depot}:{item:int}").origin("shop").load(select_stock),
///     ))?;
///
/// assert_eq!(names.get(&1).await?.as_deref(), Some("n1"));
/// assert_eq!(stock.get(&("oslo".into(), 7)).await?, Some(3));
/// assert_eq!(names.origin_status().queries, 2);
/// # Ok(()) }
/// ```
#[derive(Default)]
#[must_use = "nothing happens until it is started"]
pub struct CacheGroup {
    settings: GroupSettings,
    origins: Vec<(String, Limits)>,
    clock: Clock,
}

#[derive(Default)]
pub(super) struct GroupSettings {
    pub max_memory: Option<usize>,
    pub shared: Option<(Arc<dyn SharedTier>, SharedOptions)>,
    pub feeds: Vec<Arc<dyn ChangeFeed>>,
}

/// A cache's declaration, without its types.
pub struct CacheDeclaration {
    pub(super) name: String,
    pub(super) pattern: Pattern,
    pub(super) loader: Arc<dyn Loader>,
    pub(super) options: SourceOptions,
    pub(super) origin: OriginChoice,
    pub(super) alone: GroupSettings,
}

impl CacheGroup {
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn of(settings: GroupSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    #[doc(hidden)]
    pub fn clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// Bounds the bytes of all that is held: values, index, gates, nulls and queued loads. At the limit, the
    /// values that promise the fewest hits for their size are evicted. Caches that set none divide between them
    /// half of what the machine, the cgroup and the rlimits allow.
    pub fn max_memory(mut self, bytes: usize) -> Self {
        self.settings.max_memory = Some(bytes);
        self
    }

    /// Declares an origin that caches can [name](CacheBuilder::origin).
    pub fn origin(mut self, name: impl Into<String>, limits: Limits) -> Self {
        self.origins.push((name.into(), limits));
        self
    }

    /// Joins a fleet of processes and Tidewall servers. A miss looks in `tier` before it goes to the origin, one
    /// process at a time loads a key, and invalidations reach them all.
    ///
    /// They read each other's entries where they agree on a cache's name, pattern, TTL, null TTL and
    /// [fingerprint](CacheBuilder::fingerprint). While the tier cannot be reached, caches load on their own and
    /// keep what they load for a second.
    pub fn shared(self, tier: Arc<dyn SharedTier>) -> Self {
        self.shared_with(tier, SharedOptions::default())
    }

    /// As [`shared`](Self::shared), with another TTL for the locks on loads.
    pub fn shared_with(mut self, tier: Arc<dyn SharedTier>, options: SharedOptions) -> Self {
        self.settings.shared = Some((tier, options));
        self
    }

    /// Keeps the caches that `feed` names fresh. Where their [`Limits::settle`] is zero, it becomes the
    /// [feed's own](ChangeFeed::settle).
    pub fn follow(mut self, feed: Arc<dyn ChangeFeed>) -> Self {
        self.settings.feeds.push(feed);
        self
    }

    /// Starts a tuple of [`CacheBuilder`]s, and gives a tuple of their caches. Loads and background work run on
    /// the current Tokio runtime, until the last of the caches is dropped.
    pub fn start<B: CacheBuilders>(self, builders: B) -> Result<B::Caches, StartError> {
        let mut members = Vec::new();
        builders.declare(&mut members)?;
        let names = Vec::from_iter(members.iter().map(|member| member.name.clone()));
        let shield = Arc::new(self.start_shield(members)?);
        Ok(B::open(&shield, &mut names.iter()))
    }

    fn start_shield(self, mut members: Vec<CacheDeclaration>) -> Result<Shield, StartError> {
        let Self { settings: GroupSettings { max_memory, shared, mut feeds }, mut origins, clock } = self;
        tokio::runtime::Handle::try_current().map_err(|_| StartError::NoRuntime)?;
        for CacheDeclaration { name, alone, .. } in &mut members {
            if let Some(setting) =
                alone.max_memory.map(|_| "max_memory").or(alone.shared.as_ref().map(|_| "shared"))
            {
                return Err(StartError::SetOnGroup { cache: name.clone(), setting });
            }
            feeds.append(&mut alone.feeds);
        }
        let mut store = StoreOptions::default();
        store.tuning.limit = max_memory;
        store.databases = members.iter().map(|member| member.options.db.saturating_add(1)).max().unwrap_or(1);

        let mut builder = Shield::builder(Arc::new(Store::new(&store))).clock(clock);
        for CacheDeclaration { name, pattern, loader, options, origin, .. } in members {
            let origin = match origin {
                OriginChoice::Group(origin) => origin,
                OriginChoice::Own(limits) => {
                    origins.push((name.clone(), limits));
                    name.clone()
                }
            };
            if let Some((_, limits)) = origins.iter_mut().find(|(known, _)| *known == origin)
                && limits.settle.is_zero()
                && let Some(feed) = feeds.iter().find(|feed| feed.sources().contains(&name))
            {
                limits.settle = feed.settle();
            }
            builder = builder.source(name, pattern, origin, loader, options);
        }
        if let Some((tier, options)) = shared {
            builder = builder.shared(tier, options);
        }
        builder = origins.into_iter().fold(builder, |builder, (name, limits)| builder.origin(name, limits));
        Ok(feeds.into_iter().fold(builder, |builder, feed| builder.follow(feed)).start()?)
    }
}

/// A [`CacheBuilder`], or a tuple of up to eight. Tuples can be nested. It cannot be implemented elsewhere.
pub trait CacheBuilders {
    /// The caches, in the same shape.
    type Caches;

    #[doc(hidden)]
    fn declare(self, members: &mut Vec<CacheDeclaration>) -> Result<(), StartError>;

    #[doc(hidden)]
    fn open(shield: &Arc<Shield>, names: &mut std::slice::Iter<String>) -> Self::Caches;
}

impl<K: CacheKey, V: CacheValue> CacheBuilders for CacheBuilder<K, V> {
    type Caches = Cache<K, V>;

    fn declare(self, members: &mut Vec<CacheDeclaration>) -> Result<(), StartError> {
        members.push(self.into_declaration()?);
        Ok(())
    }

    fn open(shield: &Arc<Shield>, names: &mut std::slice::Iter<String>) -> Cache<K, V> {
        let source = names.next().and_then(|name| shield.source(name)).expect("each member is a source");
        Cache::new(Arc::clone(shield), source)
    }
}

macro_rules! tuple_of_builders {
    ($($member:ident $index:tt)*) => {
        impl<$($member: CacheBuilders),*> CacheBuilders for ($($member),*) {
            type Caches = ($($member::Caches),*);

            fn declare(self, members: &mut Vec<CacheDeclaration>) -> Result<(), StartError> {
                $(self.$index.declare(members)?;)*
                Ok(())
            }

            fn open(shield: &Arc<Shield>, names: &mut std::slice::Iter<String>) -> Self::Caches {
                ($($member::open(shield, names)),*)
            }
        }
    };
}

tuple_of_builders!(A 0 B 1);
tuple_of_builders!(A 0 B 1 C 2);
tuple_of_builders!(A 0 B 1 C 2 D 3);
tuple_of_builders!(A 0 B 1 C 2 D 3 E 4);
tuple_of_builders!(A 0 B 1 C 2 D 3 E 4 F 5);
tuple_of_builders!(A 0 B 1 C 2 D 3 E 4 F 5 G 6);
tuple_of_builders!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7);
