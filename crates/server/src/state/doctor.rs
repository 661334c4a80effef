//! Gathering the server's statistics for the doctor.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tidewall_doctor::{
    ClientStatistics, Collector, ErrorStatistics, OriginStatistics, PERIOD, SourceStatistics, Statistics,
};
use tidewall_store::Purpose;

use crate::state::server::Server;

/// While all clients together hold less, none of them is named in a finding.
const MIN_CLIENT_BYTES: usize = 1 << 20;

impl Server {
    /// Gives the doctor's task. The first point is taken before this returns, so that the keys of a snapshot are
    /// the start of the history and not a spike.
    pub fn start_doctor(self: Arc<Self>) -> impl Future<Output = ()> {
        let mut collector = Collector::default();
        self.doctor.examine(&mut collector, self.shield.store(), self.statistics());
        async move {
            loop {
                tokio::time::sleep(PERIOD).await;
                self.shield.store().released().await;
                self.doctor.examine(&mut collector, self.shield.store(), self.statistics());
            }
        }
    }

    fn statistics(&self) -> Statistics {
        let now = self.shield.now();
        let policy = self.settings().maxmemory_policy;
        let totals = self.clients.totals();
        let stats = self.shield.store().lock_all(now).stats();
        let origins = self.shield.origins().into_iter().map(|origin| OriginStatistics {
            name: origin.name().into(),
            limits: origin.limits(),
            status: origin.status(),
        });
        Statistics {
            now,
            commands: totals.commands,
            writes: totals.writes,
            hits: stats.hits,
            misses: stats.misses,
            evictions: stats.evicted,
            policy,
            errors: self.error_statistics(),
            rejections: self.rejections(),
            shared: self.shield.shared_status(),
            origins: origins.collect(),
            sources: self.source_statistics(),
            largest_client: self.largest_client(),
        }
    }

    fn error_statistics(&self) -> Vec<(&'static str, ErrorStatistics)> {
        let errors = self.diagnostics.tally.errors();
        let of_code = |(code, last): (&'static str, String)| {
            (code, ErrorStatistics { count: errors.by_code.get(code).copied().unwrap_or(0), last })
        };
        errors.last_texts.into_iter().map(of_code).collect()
    }

    fn rejections(&self) -> ErrorStatistics {
        let count = self.clients.rejected.load(Relaxed);
        let reply = self.clients.last_refusal.lock().map_or("", |refusal| refusal.reply());
        ErrorStatistics { count, last: reply.trim_start_matches('-').trim_end().into() }
    }

    fn source_statistics(&self) -> Vec<SourceStatistics> {
        let with_origin = self.shield.sources().into_iter().map(|source| SourceStatistics {
            name: source.name().into(),
            origin: Some(source.origin().name().into()),
            pattern: source.pattern().to_string(),
            options: Some(source.present_options()),
            status: source.status(),
        });
        let with_lease = self.shield.lease_sources().into_iter().map(|source| SourceStatistics {
            name: source.name().into(),
            origin: None,
            pattern: source.pattern().to_string(),
            options: None,
            status: source.status(),
        });
        with_origin.chain(with_lease).collect()
    }

    fn largest_client(&self) -> Option<ClientStatistics> {
        if self.budget().held(Purpose::Clients) < MIN_CLIENT_BYTES {
            return None;
        }
        let client = self.clients.list().into_iter().max_by_key(|client| client.buffered())?;
        let name = client.profile.lock().name.clone();
        Some(ClientStatistics {
            id: client.id,
            address: client.addresses.peer.to_string(),
            name,
            buffered_bytes: client.buffered() as u64,
        })
    }
}
