//! What a feed says of how fresh its sources are.

use std::time::Duration;

use super::Changes;

impl Changes {
    /// Every commit that is older than `lag` has been reported. Unlike [`heard`](Self::heard) it is no sign of the
    /// stream's life.
    pub fn lag(&self, lag: Duration) {
        for source in &self.sources {
            source.stream.update_feed_status(|status| status.lag = Some(lag));
            if let Some(member) = &source.member {
                member.on_feed_progress(lag);
            }
        }
    }

    /// The longest [`Limits::settle`](crate::Limits::settle) of the sources' origins.
    pub fn settle(&self) -> Duration {
        self.sources.iter().map(|source| source.lane.limits().settle).max().unwrap_or_default()
    }
}
