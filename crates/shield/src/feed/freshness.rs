//! What a feed says of how fresh its sources are: its lag, the server that loads read, and what cannot be audited.

use std::time::Duration;

use super::Changes;
use crate::source::Source;
use crate::stream::Doubt;

impl Changes {
    /// Every commit that is older than `lag` has been reported. Unlike [`heard`](Self::heard) it is no sign of the
    /// stream's life.
    ///
    /// Past [`Limits::max_lag`](crate::Limits::max_lag) the sources count as lost, until the lag is down to half of
    /// that. They then have their values again.
    pub fn lag(&self, lag: Duration) {
        for source in &self.sources {
            source.stream.update_feed_status(|status| status.lag = Some(lag));
            hold_to_max_lag(source, lag);
            if let Some(member) = &source.member {
                member.on_feed_progress(lag);
            }
        }
    }

    /// Says which server answers this node's loads, by a number that every node would give it. Nodes read each
    /// other's shared entries only if they agree, since one on a slower replica could share an old row.
    ///
    /// Call it before [`source_followed`](Self::source_followed).
    pub fn loads_from(&self, server: u64) {
        for member in self.sources.iter().filter_map(|source| source.member.as_ref()) {
            member.set_server(server);
        }
    }

    /// The longest [`Limits::settle`](crate::Limits::settle) of the sources' origins.
    pub fn settle(&self) -> Duration {
        self.sources.iter().map(|source| source.lane.limits().settle).max().unwrap_or_default()
    }

    /// The source's values can differ from load to load with no change in the log, as they do when its query depends
    /// on time or chance. The audit would take that for staleness, so it leaves the source alone from now on.
    pub fn exempt_from_audit(&self, source: usize) {
        self.sources[source].audit.exempt();
    }
}

fn hold_to_max_lag(source: &Source, lag: Duration) {
    let max_lag = source.lane.limits().max_lag;
    let name = source.name();
    if lag > max_lag && source.stream.raise_doubt(Doubt::Lag) && source.stream.is_followed() {
        source.stream.update_feed_status(|status| status.losses += 1);
        tracing::warn!(
            "source '{name}': not following changes: the stream is {lag:.1?} behind, past max-lag"
        );
    } else if lag <= max_lag / 2 && source.stream.clear_doubt(Doubt::Lag) && source.stream.is_followed() {
        tracing::info!("source '{name}': the stream has caught up");
    }
}
