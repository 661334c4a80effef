//! Both kinds of source, as the metrics and the dashboard see them.

use tidewall_shield::{Reads, Shield, SourceStatus};

pub(super) struct SourceSnapshot {
    pub name: String,
    pub pattern: String,
    /// None for a source with a lease.
    pub origin: Option<String>,
    pub status: SourceStatus,
}

pub(super) fn read_all(shield: &Shield) -> Vec<SourceSnapshot> {
    let loaded = shield.sources().into_iter().map(|source| SourceSnapshot {
        name: source.name().into(),
        pattern: source.pattern().to_string(),
        origin: Some(source.origin().name().into()),
        status: source.status(),
    });
    let leased = shield.lease_sources().into_iter().map(|source| SourceSnapshot {
        name: source.name().into(),
        pattern: source.pattern().to_string(),
        origin: None,
        status: source.status(),
    });
    loaded.chain(leased).collect()
}

impl SourceSnapshot {
    pub(super) fn outcomes(&self) -> [(&'static str, u64); 8] {
        let Reads { hit, stale, null, gated, joined, loaded, shed, failed, .. } = self.status.reads;
        [
            ("hit", hit),
            ("stale", stale),
            ("null", null),
            ("gated", gated),
            ("joined", joined),
            ("loaded", loaded),
            ("shed", shed),
            ("failed", failed),
        ]
    }

    /// Reads that got a value or a nil. With no cache, each would have been a query.
    pub(super) fn answered(&self) -> u64 {
        let reads = &self.status.reads;
        reads.hit + reads.stale + reads.null + reads.gated + reads.joined + reads.loaded
    }

    /// Loads, refreshes and warm-ups. Under a lease, the application makes one for each miss that it is given.
    pub(super) fn queries(&self) -> u64 {
        if self.origin.is_some() { self.status.load_times.count() } else { self.status.reads.loaded }
    }

    pub(super) fn queries_saved(&self) -> u64 {
        self.answered().saturating_sub(self.queries())
    }
}
