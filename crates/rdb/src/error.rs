//! Why a file or a payload was refused.

use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("it is not an RDB file")]
    NotRdb,
    #[error("it has RDB version {0}, and only 1 to 14 and Valkey's 80 are known")]
    Version(u32),
    #[error("it is cut short, or a length in it is damaged")]
    CutShort,
    #[error("its checksum is wrong")]
    Checksum,
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error("it is damaged, or has a record of an unknown type ({0})")]
    UnknownType(u8),
    #[error("it has a function library in the format of a release candidate of Redis 7.0")]
    EarlyLibrary,
    /// A value needs more memory than the caller allows.
    #[error("it does not fit in memory")]
    TooLarge,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn ensure(condition: bool, otherwise: &'static str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Damaged(otherwise)) }
}
