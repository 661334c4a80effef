//! Why a read has no answer, and why a source cannot be added.

/// A read found neither a value nor an absence. It is never to be taken for a missing row.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The query failed or timed out, or the breaker is open.
    #[error("origin '{origin}': {cause}")]
    Down { origin: String, cause: String },
    /// The read was shed before a query began.
    #[error("origin '{origin}': {cause}")]
    Busy { origin: String, cause: String },
}

/// Later reads may not show what was committed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SyncError {
    #[error("no origin is named '{0}'")]
    UnknownOrigin(String),
    #[error("origin '{0}' has no source whose changes are followed")]
    NotFollowed(String),
    #[error("no origin has a source whose changes are followed")]
    NothingFollowed,
    /// The stream, a replica or another node did not catch up within the origin's timeout.
    #[error(transparent)]
    Origin(#[from] ReadError),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    #[error("the name '{0}' is used twice")]
    RepeatedName(String),
    #[error("no origin is named '{0}'")]
    UnknownOrigin(String),
    #[error("a change feed follows '{0}', which is no source with an origin, or has another feed")]
    CannotFollow(String),
    #[error("source '{0}' is strict, but no change feed follows it")]
    StrictUnfollowed(String),
    #[error("source '{0}' is in a database that the store does not have")]
    UnknownDatabase(String),
    #[error("a key could match both '{0}' and '{1}', and neither pattern has more literal text")]
    Tie(String, String),
    #[error("source '{0}' has a gate or a warm-up, but its loader cannot list keys")]
    CannotList(String),
    /// Clients have stored keys that match the pattern of a source without `take_over`.
    #[error("{0}")]
    HidesKeys(String),
    #[error("'{name}': {setting} must be {range}")]
    OutOfRange { name: String, setting: &'static str, range: &'static str },
}
