//! Clients' bytes in error texts.

use std::borrow::Cow;

/// A client's argument, cut to a length that suits an error.
pub fn quoted(argument: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&argument[..argument.len().min(128)])
}
