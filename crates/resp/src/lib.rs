//! The Redis wire protocol, as a server reads and writes it. It knows nothing of commands or of the store.

#![forbid(unsafe_code)]
#![doc(hidden)]

mod double;
mod inline;
mod integer;
mod output;
mod quoted;
mod reply;
mod request;
mod short;

pub use double::{Spelling, parse_double, parse_double_loosely};
pub use inline::split_words;
pub use integer::parse_integer;
pub use output::{Chunk, Mark, Output, Protocol};
pub use quoted::quoted;
pub use reply::{Framer, Malformed, Reply};
pub use request::{Limits, Parsed, Partial, ProtocolError, Skip, is_wide, parse};
pub use short::{MOST_SHORT_ARGUMENTS, ShortHead};
