//! Why a cache cannot start, and why it has no answer.

use std::error::Error;
use std::sync::Arc;

use crate::api::{BuildError, PatternError, ReadError, TierError};

/// A cache could not do what was asked. It is never to be taken for a missing row.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CacheError {
    /// The origin is down or busy, and there is no stale copy.
    #[error(transparent)]
    Origin(#[from] ReadError),
    #[error(
        "the key {key:?} does not fit the pattern `{pattern}`: a part is empty, too long, or holds a colon \
         or the text that follows it, or another cache's pattern takes the key; {{name:rest}} allows any text"
    )]
    Key { key: String, pattern: String },
    /// The cached bytes are no value of the cache's type.
    #[error("the value of {key:?} cannot be decoded: {cause}")]
    Decode { key: String, cause: Arc<dyn Error + Send + Sync> },
    /// The value was not inserted, and its key was invalidated.
    #[error("the value of {key:?} cannot be encoded: {cause}")]
    Encode { key: String, cause: Arc<dyn Error + Send + Sync> },
    /// The value was not inserted, and its key was invalidated.
    #[error("the value of {key:?} does not fit within max_memory")]
    TooLarge { key: String },
    /// The change was made in this process, and will reach the others when the shared tier is back.
    #[error("the shared tier has not confirmed the invalidation: {0}")]
    Unpublished(TierError),
    /// [`sync`](crate::Cache::sync) needs a change feed.
    #[error("cache '{0}' follows no change feed, so it cannot tell what has been committed")]
    NotFollowed(String),
    /// Its background work has died, or a panic left its memory half changed. Every call fails from now on.
    #[error("the cache has stopped, and must be started anew: {0}")]
    Stopped(String),
}

/// A declaration that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    #[error("cache '{cache}': {cause}")]
    Pattern { cache: String, cause: PatternError },
    #[error("cache '{cache}': its pattern has {placeholders} placeholders, but its key type fills {parts}")]
    KeyParts { cache: String, placeholders: usize, parts: usize },
    #[error("cache '{0}' has no loader; call load, load_batch or loader")]
    NoLoader(String),
    #[error("cache '{0}' has a loader of hashes; give its source another format, such as JSON")]
    Hashes(String),
    #[error("cache '{cache}' is in a group; call {setting} on the group instead")]
    SetOnGroup { cache: String, setting: &'static str },
    #[error("a cache needs a Tokio runtime; start it inside one")]
    NoRuntime,
    #[error(transparent)]
    Build(#[from] BuildError),
}

pub(super) fn printable(key: &[u8]) -> String {
    String::from_utf8_lossy(&key[..key.len().min(200)]).into_owned()
}
