//! Looking at requests that have come but are not yet to run.

use tidewall_resp::{Limits, Parsed, ProtocolError, parse};

/// Gives `look` the arguments of the request at the start of `input`, if it is whole, and gives its length too.
pub(crate) fn with_request<T>(
    input: &[u8],
    limits: Limits,
    look: impl FnOnce(&[&[u8]]) -> T,
) -> Result<Option<(usize, T)>, ProtocolError> {
    let mut args = Vec::new();
    Ok(match parse(input, limits, |argument| args.push(argument))? {
        Parsed::Array(len) => Some((len, look(&args))),
        Parsed::Inline(len, words) => Some((len, look(&words.iter().map(Vec::as_slice).collect::<Vec<_>>()))),
        Parsed::Partial(_) => None,
    })
}
