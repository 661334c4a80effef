//! What the shield asks of an origin.

use std::ops::{ControlFlow, Range};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use smallvec::SmallVec;
use tidewall_store::{packed, panics};

use super::Pacer;
use crate::intake::Allowance;

/// Fetches one source's values. The shield applies every limit, so a loader only runs queries.
#[async_trait]
pub trait Loader: Send + Sync + 'static {
    /// The loader that this one wraps. Each method that only describes a loader then answers as that one's does, unless
    /// it is overridden. Those that load, list or count are the wrapper's to pass on.
    fn inner(&self) -> Option<&dyn Loader> {
        None
    }

    /// The most keys that one query can take. It may change at any time.
    fn batch_limit(&self) -> usize {
        self.inner().map_or(1, Loader::batch_limit)
    }

    /// Why [`batch_limit`](Self::batch_limit) is 1, for the source's status.
    fn unbatched_because(&self) -> Option<String> {
        self.inner()?.unbatched_because()
    }

    /// Whether its values are hashes, each made by [`Loaded::hash`].
    fn gives_hashes(&self) -> bool {
        self.inner().is_some_and(Loader::gives_hashes)
    }

    /// The value of a key that has no row, if such a key is not absent: an empty list, say. The gate answers with it,
    /// so it must be quick.
    fn empty_value(&self, key: &[u8]) -> Option<Bytes> {
        self.inner()?.empty_value(key)
    }

    /// It is asked once. With `false`, a key that the gate rejects is absent without a call of
    /// [`empty_value`](Self::empty_value).
    fn may_have_empty_values(&self) -> bool {
        self.inner().is_none_or(Loader::may_have_empty_values)
    }

    /// Runs one query and answers each key, in order. A key may appear twice.
    ///
    /// At `timeout` the loader should cancel the query, and return once the origin has stopped: the
    /// query counts against `max_concurrency` until then. After five times `timeout` the future is
    /// dropped.
    async fn load(&self, keys: &[SourceKey], timeout: Duration) -> Result<Vec<Loaded>, LoadError>;

    /// As [`load`](Self::load), for a loader that can stop a query whose rows outgrow the memory set aside for
    /// it. After a refusal it returns any error, and the keys are tried again with more room.
    async fn load_within(
        &self,
        keys: &[SourceKey],
        timeout: Duration,
        _allowance: &Allowance,
    ) -> Result<Vec<Loaded>, LoadError> {
        self.load(keys, timeout).await
    }

    /// Stands for whatever shapes its values, where the source's options give no fingerprint.
    fn fingerprint(&self) -> u64 {
        self.inner().map_or(0, Loader::fingerprint)
    }

    /// Stands for the data that the origin's address leads to from this process, and may change at any time. Nodes
    /// share values only if they agree on it. While it is `None` the source shares none.
    fn origin_identity(&self) -> Option<u64> {
        self.inner().map_or(Some(0), Loader::origin_identity)
    }

    /// Called in a fleet while there is no [identity](Self::origin_identity). It should try to learn one at the first
    /// call only, and after that from its loads, so that an origin that is down gets no further requests.
    async fn identify_origin(&self, timeout: Duration) {
        if let Some(inner) = self.inner() {
            inner.identify_origin(timeout).await;
        }
    }

    /// Whether [`list`](Self::list) can produce this listing.
    fn lists(&self, listing: Listing) -> bool {
        self.inner().is_some_and(|inner| inner.lists(listing))
    }

    /// Streams a listing into `sink`, and stops the query if `sink` breaks or the future is dropped.
    async fn list(&self, _listing: Listing, _sink: KeySink<'_>) -> Result<(), LoadError> {
        Err(LoadError::new("this source cannot list its keys"))
    }

    /// As [`list`](Self::list), for a loader that takes several queries. It awaits `pacer` between any two, so that
    /// each counts against the origin's limits and callers can go in between. A key may be listed twice.
    async fn list_in_pages(
        &self,
        listing: Listing,
        sink: KeySink<'_>,
        _pacer: &mut dyn Pacer,
    ) -> Result<(), LoadError> {
        self.list(listing, sink).await
    }

    /// Roughly how many keys [`Listing::All`] holds. It only sizes the first gate.
    async fn count(&self) -> Result<Option<u64>, LoadError> {
        Ok(None)
    }
}

/// Takes one listed key, as the text of each placeholder in the pattern's order.
pub type KeySink<'a> = &'a mut (dyn FnMut(&[&[u8]]) -> ControlFlow<()> + Send);

/// A set of keys that a loader can list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Listing {
    /// Every key that has a row, or could come to have one unannounced. The gate hides whatever this leaves out.
    All,
    /// The keys to load ahead of their readers, the most wanted first.
    Warm,
}

/// What the origin said of one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loaded {
    Found(Bytes),
    Absent,
    /// This key alone has no answer, for the given cause. The breaker does not count it.
    Failed(String),
}

impl Loaded {
    /// A hash of these fields and values, for a loader that [gives hashes](Loader::gives_hashes). The fields
    /// must differ. With none, the key is absent.
    pub fn hash(pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>) -> Self {
        let mut run = Vec::new();
        for (field, value) in pairs {
            packed::push(&mut run, field.as_ref());
            packed::push(&mut run, value.as_ref());
        }
        if run.is_empty() { Self::Absent } else { Self::Found(run.into()) }
    }
}

/// The origin could not answer a query. How it was made decides which breaker counts it, and whether the keys are
/// tried again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct LoadError {
    cause: String,
    kind: LoadErrorKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoadErrorKind {
    Unexplained,
    OfSource,
    Unreachable,
    TimedOut,
    TooManyConnections,
    RetryAfter(Duration),
    BadKey,
    Regroup(usize),
    IncompleteListing,
}

impl LoadErrorKind {
    /// Whether the fault lies with the keys that shared the query, and so says nothing of the origin.
    pub(crate) fn is_of_keys(self) -> bool {
        matches!(self, Self::BadKey | Self::Regroup(_))
    }
}

impl LoadError {
    /// The source's breaker counts it, and the origin's too while all of its sources are failing.
    ///
    /// Clients and logs see `cause`, so it must hold no password.
    pub fn new(cause: impl ToString) -> Self {
        Self::of_kind(LoadErrorKind::Unexplained, cause)
    }

    /// The origin works, but not for this source, as with bad SQL. Only the source's breaker counts it.
    pub fn of_source(cause: impl ToString) -> Self {
        Self::of_kind(LoadErrorKind::OfSource, cause)
    }

    /// No source could have been answered. Only the origin's breaker counts it.
    pub fn unreachable(cause: impl ToString) -> Self {
        Self::of_kind(LoadErrorKind::Unreachable, cause)
    }

    /// The query ran out of time, perhaps by a limit of the origin's own. A batch is tried again in smaller ones.
    pub fn timed_out(cause: impl ToString) -> Self {
        Self::of_kind(LoadErrorKind::TimedOut, cause)
    }

    /// The origin takes no more connections. The limit falls, the keys are queued again, and no breaker counts it.
    pub fn too_many_connections(cause: impl ToString) -> Self {
        Self::of_kind(LoadErrorKind::TooManyConnections, cause)
    }

    /// As [`new`](Self::new), and the origin gets no query for `pause`, or for a minute if that is less.
    pub fn retry_after(cause: impl ToString, pause: Duration) -> Self {
        Self::of_kind(LoadErrorKind::RetryAfter(pause), cause)
    }

    /// Some key of the batch, or its row, broke the query. The batch is halved until that key fails alone, and no
    /// breaker counts it.
    pub fn bad_key(cause: impl ToString) -> Self {
        Self::of_kind(LoadErrorKind::BadKey, cause)
    }

    /// The keys cannot share this query. They are queued again for queries of at most `keys`, or of fewer than they
    /// were if that is less, and no breaker counts it. A lone key fails.
    pub fn regroup(cause: impl ToString, keys: usize) -> Self {
        Self::of_kind(LoadErrorKind::Regroup(keys), cause)
    }

    /// Says that [`Listing::All`] would lack keys that can come to exist unannounced, as by the passing of
    /// time. The gate then stands open.
    pub fn incomplete_listing(cause: impl ToString) -> Self {
        Self::of_kind(LoadErrorKind::IncompleteListing, cause)
    }

    /// Whether it is [`bad_key`](Self::bad_key) or [`regroup`](Self::regroup), which smaller batches can mend.
    pub fn is_bad_key(&self) -> bool {
        self.kind.is_of_keys()
    }

    pub fn is_incomplete_listing(&self) -> bool {
        self.kind == LoadErrorKind::IncompleteListing
    }

    pub(crate) fn kind(&self) -> LoadErrorKind {
        self.kind
    }

    fn of_kind(kind: LoadErrorKind, cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), kind }
    }
}

/// Turns a driver's panic into an error.
pub(crate) async fn failing_on_panic<T>(
    work: impl Future<Output = Result<T, LoadError>>,
) -> Result<T, LoadError> {
    panics::contain(work).await.unwrap_or_else(|_| Err(LoadError::new("the origin's driver panicked")))
}

/// A key that matched its source's pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceKey {
    pub(crate) bytes: Bytes,
    pub(crate) parts: SmallVec<[Range<usize>; 2]>,
}

impl SourceKey {
    /// The whole key.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// What each placeholder matched, in the pattern's order. It is the client's, and may be any bytes.
    pub fn parts(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.parts.iter().map(|range| &self.bytes[range.clone()])
    }
}
