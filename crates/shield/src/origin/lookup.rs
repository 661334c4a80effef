//! Running a feed's lookups under the origin's limits.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{Lane, Message};
use crate::api::{LoadError, failing_on_panic};

/// A statement has one timeout to run in, and one to be cancelled in.
const TIMEOUTS_UNTIL_DROPPED: u32 = 2;

impl Lane {
    /// Says whether the origin must keep a permit free for this lane's lookups.
    pub(crate) fn reserve_for_lookups(&self, is_needed: bool) {
        self.origin().send(Message::ReserveForLookups { lane: self.id, is_needed });
    }

    /// The breaker neither stops a lookup nor counts it: a lookup that fails costs a flush, and no caller's answer.
    pub(crate) async fn look_up<T, F>(&self, statement: impl FnOnce(Duration) -> F) -> Result<T, LoadError>
    where
        F: Future<Output = Result<T, LoadError>>,
    {
        let limit = self.limits().timeout;
        let (grant, granted) = oneshot::channel();
        self.origin().send(Message::Lookup(grant));
        let Ok(Ok(_permit)) = timeout(limit, granted).await else {
            return Err(LoadError::new(format!("no lookup could begin within {limit:?}")));
        };
        timeout(limit.saturating_mul(TIMEOUTS_UNTIL_DROPPED), failing_on_panic(statement(limit)))
            .await
            .unwrap_or_else(|_| Err(LoadError::new(format!("the lookup timed out after {limit:?}"))))
    }
}
