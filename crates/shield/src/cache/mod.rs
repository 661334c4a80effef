//! A typed cache for Rust programs, over one source of a [`Shield`](crate::Shield).

mod builder;
mod closures;
mod error;
mod finite;
mod group;
mod handle;
mod key;
mod typed;
mod value;

pub use builder::CacheBuilder;
pub use error::{CacheError, StartError};
pub use group::{CacheBuilders, CacheGroup};
pub use key::{CacheKey, KeyWriter, TextKey};
pub use typed::{Answer, Cache};
pub use value::{CacheValue, Raw};
