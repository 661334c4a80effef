//! How a listing of several queries keeps to its origin's limits.

use async_trait::async_trait;

/// Given to [`Loader::list_in_pages`](super::Loader::list_in_pages), whose first query may begin at once.
#[async_trait]
pub trait Pacer: Send {
    /// Says that the last query has ended, and waits until the next may begin.
    async fn next_query(&mut self);
}

/// A pacer that never waits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unpaced;

#[async_trait]
impl Pacer for Unpaced {
    async fn next_query(&mut self) {}
}
