//! What the nodes of a fleet ask of the storage that they share.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tidewall_store::panics;
use tokio::time::timeout;

/// Storage and a broadcast channel that several nodes share, such as a Redis deployment.
///
/// Under each key, which may be any bytes, a tier keeps three things that expire independently:
///
/// - *records*, one for each *variant*, so that nodes which disagree on a value's shape each have their own;
/// - a *lock*, which covers every variant;
/// - a *settling* period, which is the time that a replica may need to show the key's last change.
///
/// Keys, records and messages are opaque, and nothing may stay behind once all three have expired. A tier may
/// evict records at any time. Durations are measured by its own clock, to a millisecond or better.
///
/// # Batches
/// A call should take one round trip. It answers each key in order, as if they were sent one by one; a key
/// may appear twice. The work on one key is atomic, and nothing is atomic across keys. A batch is never
/// empty. After an error any part of it may have been done.
///
/// # Time limits
/// Calls run concurrently. The caller bounds each one, and drops its future when it gives up, so a tier
/// needs no time limits or retries. Reads must see every write that was acknowledged, which rules out replicas.
#[async_trait]
pub trait SharedTier: Send + Sync + 'static {
    /// Gives what is kept under each key, with the record of `variant`. It changes nothing.
    async fn fetch(&self, keys: &[Bytes], variant: u64) -> Result<Vec<Slot>, TierError>;

    /// As [`fetch`](Self::fetch), but a record of more than `longest` bytes may be [left out](Slot::left_out), so
    /// that the caller can make room for it first.
    async fn fetch_up_to(
        &self,
        keys: &[Bytes],
        variant: u64,
        _longest: usize,
    ) -> Result<Vec<Slot>, TierError> {
        self.fetch(keys, variant).await
    }

    /// Locks each key that is not locked, for `owner` and for `ttl`, whether or not it has a record.
    ///
    /// Gives what [`fetch`](Self::fetch) would have given just before, so a lock was taken exactly where
    /// [`Slot::locked_for`] is `None`.
    async fn lock(
        &self,
        keys: &[Bytes],
        variant: u64,
        owner: Owner,
        ttl: Duration,
    ) -> Result<Vec<Slot>, TierError>;

    /// Makes each lock that `owner` holds last for `ttl` from now, and says which it holds.
    async fn extend(&self, keys: &[Bytes], owner: Owner, ttl: Duration) -> Result<Vec<bool>, TierError>;

    /// Releases each lock that `owner` holds, and says which it held. Where it did, the record that comes
    /// with the key, if any, replaces that of `variant`. Other variants stay.
    async fn release(
        &self,
        keys: &[(Bytes, Option<Record>)],
        variant: u64,
        owner: Owner,
    ) -> Result<Vec<bool>, TierError>;

    /// Removes the records of every variant and the lock, whoever holds it, and then applies the rest of the
    /// [`Invalidation`]. A tier that is full should still do the removal.
    async fn invalidate(&self, keys: &[Invalidation]) -> Result<(), TierError>;

    /// Sends a message to every subscription, this node's included. A message that is published after this
    /// returns must not overtake it.
    async fn publish(&self, message: Bytes) -> Result<(), TierError>;

    /// Returns once every message that is published from now on will be delivered.
    ///
    /// A node subscribes at start, and again whenever it has lost faith in its link. Connections that were made
    /// earlier may then be silently dead, or lead to a deposed primary, and should be replaced.
    async fn subscribe(&self) -> Result<Box<dyn Subscription>, TierError>;

    /// Why some keys cannot be reached although messages flow, as when one shard of a cluster is down.
    fn outage(&self) -> Option<TierError> {
        None
    }

    /// Whether the key is clear of any [`outage`](Self::outage). A call that has another key in it fails. It is asked
    /// for each key, so it must be quick.
    fn can_reach(&self, _key: &[u8]) -> bool {
        true
    }
}

/// The messages of a [`SharedTier`]. Dropping it unsubscribes.
#[async_trait]
pub trait Subscription: Send {
    /// Waits for the next message. It need not be safe to cancel.
    ///
    /// It must fail, and never reconnect quietly, when a message may have been missed **or an acknowledged
    /// write may have been lost**, as in a restart or a failover of any part of the tier. For a part that was
    /// [out of reach](SharedTier::can_reach), it may fail as late as that part's return. It is not called again
    /// after that.
    async fn next(&mut self) -> Result<Bytes, TierError>;

    /// A number that is the same for all subscriptions, of any node, until the tier may have lost an acknowledged
    /// write. Without one, a node that subscribes again must assume such a loss, and empties the whole fleet.
    fn epoch(&self) -> Option<u64> {
        None
    }
}

/// What a [`SharedTier`] keeps under one key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slot {
    /// The record of the variant that was asked for.
    pub record: Option<Record>,
    /// If the key is locked, how long until the lock lapses.
    pub locked_for: Option<Duration>,
    /// What is left of the settling period, or zero.
    pub settling_for: Duration,
    /// Whether the lock is known to have been taken for another variant, whose load will not answer this one.
    pub is_locked_for_other: bool,
    /// The length of a record that was too long to be given.
    pub left_out: Option<usize>,
}

impl Slot {
    pub fn new(record: Option<Record>, locked_for: Option<Duration>, settling_for: Duration) -> Self {
        Self { record, locked_for, settling_for, ..Self::default() }
    }
}

/// Bytes that expire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub bytes: Bytes,
    /// How long it has left. It is from a millisecond to a century when it is stored. Nodes tell a record's
    /// age from it, so a tier must neither round it up nor extend it.
    pub ttl: Duration,
}

/// A change to one key, for [`SharedTier::invalidate`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Invalidation {
    pub key: Bytes,
    /// The key's settling period must last at least this long from now. It may be zero. Storing a record
    /// does not end the period.
    pub settle: Duration,
    /// A variant and the record that it gets.
    pub replacement: Option<(u64, Record)>,
}

impl Invalidation {
    pub fn new(key: Bytes, settle: Duration, replacement: Option<(u64, Record)>) -> Self {
        Self { key, settle, replacement }
    }
}

/// The token that tells a lock's holder from everybody else. It displays as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner(u128);

impl Owner {
    pub fn random() -> Self {
        Self(random_token())
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:032x}", self.0)
    }
}

/// Keyed by the operating system's randomness, so that nodes which start together still differ.
pub(crate) fn random_token() -> u128 {
    let keyed = RandomState::new();
    u128::from(keyed.hash_one(0)) << 64 | u128::from(keyed.hash_one(1))
}

/// The shared tier could not be reached, or refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct TierError {
    cause: String,
}

impl TierError {
    /// Clients and logs see `cause`, so it must hold no password.
    pub fn new(cause: impl ToString) -> Self {
        Self { cause: cause.to_string() }
    }
}

/// Gives a call to the tier a time limit. A panic in the driver counts as a failed call.
pub(crate) async fn bounded<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, TierError>>,
) -> Result<T, TierError> {
    match timeout(limit, panics::contain(call)).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(_)) => Err(TierError::new("its driver panicked")),
        Err(_) => Err(TierError::new(format!("no answer came within {limit:.1?}"))),
    }
}

/// How a node uses its [`SharedTier`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SharedOptions {
    /// How long a load's lock outlasts a node that has died. A live one renews it every third of this.
    pub lock_ttl: Duration,
}

impl Default for SharedOptions {
    fn default() -> Self {
        Self { lock_ttl: Duration::from_secs(1) }
    }
}
