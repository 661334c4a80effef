//! How much an origin may be asked, and how a source's entries are kept.

use std::time::Duration;

/// What one node may ask of one origin, over all of its sources.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// The most queries at once. The limit in use adapts below it.
    pub max_concurrency: usize,
    /// Queries a second, with a burst of at most one second's worth.
    pub max_rate: Option<f64>,
    /// The longest that a caller waits, and the longest that a query runs.
    pub timeout: Duration,
    /// How long after an invalidation the origin may still give the old value, as a replica does.
    pub settle: Duration,
    /// A change stream that is further behind counts as lost until it has caught up.
    pub max_lag: Duration,
}

impl Limits {
    /// Sets how many queries run at once.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let limits = tidewall_shield::Limits::default().max_concurrency(4).timeout(Duration::from_millis(500));
    /// assert_eq!((limits.max_concurrency, limits.max_rate), (4, None));
    /// ```
    #[must_use]
    pub fn max_concurrency(self, max_concurrency: usize) -> Self {
        Self { max_concurrency, ..self }
    }

    /// Sets how many queries begin in a second.
    #[must_use]
    pub fn max_rate(self, per_second: f64) -> Self {
        Self { max_rate: Some(per_second), ..self }
    }

    /// Sets the longest that a caller waits.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how long after an invalidation the origin may still give the old value.
    #[must_use]
    pub fn settle(self, settle: Duration) -> Self {
        Self { settle, ..self }
    }

    /// Sets how far behind a change stream may be.
    #[must_use]
    pub fn max_lag(self, max_lag: Duration) -> Self {
        Self { max_lag, ..self }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_concurrency: 16,
            max_rate: None,
            timeout: Duration::from_secs(2),
            settle: Duration::ZERO,
            max_lag: Duration::from_secs(3),
        }
    }
}

/// How soon a followed source's reads show a commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consistency {
    /// When it has come through the log.
    #[default]
    Eventual,
    /// At once: each read waits until the log has been applied up to the moment when it arrived. No stale copy is served.
    Strict,
}

/// The protections of one source.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SourceOptions {
    /// The database number that the source's keys live in.
    pub db: usize,
    /// How long a value is fresh; `None` is for ever.
    pub ttl: Option<Duration>,
    /// Each TTL is shortened by a uniform share up to this, from 0 to 1.
    pub jitter: f64,
    /// How long absence is remembered; zero turns that off.
    pub null_ttl: Duration,
    /// How long past its TTL a value is served at once while one refresh runs.
    pub stale_while_revalidate: Duration,
    /// How long past its TTL a value is served if the load fails or is shed.
    pub stale_if_error: Duration,
    /// Whether a key read in the last quarter of its life is reloaded in the background.
    pub refresh_ahead: bool,
    /// The period over which all resident keys are reloaded.
    pub refresh_every: Option<Duration>,
    /// A Bloom gate over [`Listing::All`](crate::Listing::All).
    pub gate: Option<GateOptions>,
    /// Whether [`Listing::Warm`](crate::Listing::Warm) is loaded at start.
    pub warm: bool,
    /// Whether keys that are in the store already and match the pattern are dropped. Without it they are an error.
    pub take_over: bool,
    /// Stands for whatever shapes the values and the shield cannot see, such as the query. Nodes read each other's
    /// shared entries only if they agree on it, and on the source's name, pattern and TTLs.
    pub fingerprint: u64,
    /// A strict source must be followed.
    pub consistency: Consistency,
    /// How many resident keys a second are compared with the origin. `None` is one batch a minute if the source is
    /// followed, and otherwise none.
    pub audit: Option<f64>,
}

impl Default for SourceOptions {
    fn default() -> Self {
        Self {
            db: 0,
            ttl: Some(Duration::from_secs(300)),
            jitter: 0.1,
            null_ttl: Duration::from_secs(30),
            stale_while_revalidate: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            refresh_ahead: true,
            refresh_every: None,
            gate: None,
            warm: false,
            take_over: false,
            fingerprint: 0,
            consistency: Consistency::Eventual,
            audit: None,
        }
    }
}

/// The Bloom gate that answers for keys which the origin does not have.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GateOptions {
    /// The share of absent keys that may pass.
    pub error_rate: f64,
    pub rebuild_every: Duration,
}

impl GateOptions {
    /// Sets the share of absent keys that may pass.
    #[must_use]
    pub fn error_rate(self, error_rate: f64) -> Self {
        Self { error_rate, ..self }
    }

    /// Sets how often the keys are listed again.
    #[must_use]
    pub fn rebuild_every(self, rebuild_every: Duration) -> Self {
        Self { rebuild_every, ..self }
    }
}

impl Default for GateOptions {
    fn default() -> Self {
        Self { error_rate: 0.0001, rebuild_every: Duration::from_secs(3600) }
    }
}

/// The protections of keys whose values the application computes and stores itself.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LeaseOptions {
    /// The database number that the keys live in.
    pub db: usize,
    /// How long the first reader who misses has to store the value, while later ones wait.
    pub lease: Duration,
    /// Each of the application's TTLs is shortened by a uniform share up to this, from 0 to 1.
    pub jitter: f64,
    /// How long past its TTL a value is served to others while one reader computes the next.
    pub stale_while_revalidate: Duration,
}

impl LeaseOptions {
    pub fn new(lease: Duration) -> Self {
        Self { db: 0, lease, jitter: 0.1, stale_while_revalidate: Duration::ZERO }
    }
}
