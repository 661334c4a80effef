//! Snapshots: writing them while clients are served, loading them, and the encoding of values that they share
//! with DUMP and RESTORE. The server decides when to save.

#![forbid(unsafe_code)]
#![doc(hidden)]

mod aux_fields;
mod buffered;
mod file;
mod filter;
mod inspect;
mod large;
mod load;
mod redisbloom;
mod save;
mod saver;
mod status;
mod value;
mod writer;

pub use self::file::SnapshotFile;
pub use self::inspect::{Item, inspect};
pub use self::load::{Existing, LoadOptions, Unsupported, load};
pub use self::save::{Contents, Save, SaveError, SaveOptions};
pub use self::saver::Saver;
pub use self::status::{LoadCounts, SaveMode, Status};
pub use self::value::{Decoded, encode};
