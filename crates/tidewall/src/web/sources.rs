//! Both kinds of source, as the metrics and the dashboard see them.

use std::sync::Arc;

use tidewall_shield::{Reads, Shield, SourceOptions, SourceStatus};

pub(super) struct SourceSnapshot {
    pub name: String,
    pub pattern: String,
    /// None for a source with a lease.
    pub origin: Option<String>,
    /// None for a source with a lease.
    pub options: Option<Arc<SourceOptions>>,
    pub status: SourceStatus,
}

pub(super) fn read_all(shield: &Shield) -> Vec<SourceSnapshot> {
    let loaded = shield.sources().into_iter().map(|source| SourceSnapshot {
        name: source.name().into(),
        pattern: source.pattern().to_string(),
        origin: Some(source.origin().name().into()),
        options: Some(source.present_options()),
        status: source.status(),
    });
    let leased = shield.lease_sources().into_iter().map(|source| SourceSnapshot {
        name: source.name().into(),
        pattern: source.pattern().to_string(),
        origin: None,
        options: None,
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
}
