//! A sample of the keys that a source has.

use std::ops::ControlFlow;

use tidewall_shield::{Listing, LoadError, Loader, Pattern, SourceKey};

/// The text of each placeholder of one key.
pub(super) type Parts = Vec<Vec<u8>>;

/// The first keys of a listing, whose query is then cancelled.
pub(super) async fn first(
    limit: usize,
    loader: &dyn Loader,
    listing: Listing,
) -> Result<Vec<Parts>, LoadError> {
    let mut keys = Vec::new();
    let mut take = |parts: &[&[u8]]| {
        keys.push(parts.iter().map(|part| part.to_vec()).collect());
        if keys.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    loader.list(listing, &mut take).await?;
    Ok(keys)
}

/// The key with these parts, if the pattern matches it.
pub(super) fn build(pattern: &Pattern, parts: &Parts) -> Option<SourceKey> {
    let mut key = Vec::new();
    pattern.spell(&parts.iter().map(Vec::as_slice).collect::<Vec<_>>(), &mut key);
    pattern.parse(&key)
}
