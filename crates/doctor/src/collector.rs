//! Making one point of the history from the server's statistics and samples of the store.

use std::time::Instant;

use tidewall_store::Store;

use crate::history::{Current, MemoryUsage, Point, SharedLink};
use crate::hot_keys::{RequestSampler, TopKeys};
use crate::memory::MemorySampler;
use crate::refusals::RefusalCounters;
use crate::sizing::Demand;
use crate::sources::{SourceCounters, increase};
use crate::statistics::{ClientStatistics, Statistics};
use crate::{expiries, format};

/// What is kept from one point to make the next.
#[derive(Default)]
pub struct Collector {
    collected_at: Option<Instant>,
    /// Commands, writes, hits, misses and evictions.
    counts: [u64; 5],
    memory_sampler: MemorySampler,
    top_keys: TopKeys,
    source_counters: SourceCounters,
    refusal_counters: RefusalCounters,
}

impl Collector {
    pub(crate) fn collect(
        &mut self,
        sampler: &RequestSampler,
        store: &Store,
        statistics: Statistics,
    ) -> (Point, Current) {
        let Statistics { now, commands, writes, hits, misses, evictions, .. } = statistics;
        let seconds =
            self.collected_at.replace(Instant::now()).map_or(1.0, |last| last.elapsed().as_secs_f32());
        let counts = [commands, writes, hits, misses, evictions];
        let before = std::mem::replace(&mut self.counts, counts);
        let [commands, writes, hits, misses, evictions] =
            std::array::from_fn(|index| increase(counts[index], before[index]));

        let simulated = store.simulate(now);
        self.top_keys.update(sampler, seconds);
        let hot_keys = self.top_keys.describe(store, now, &mut self.memory_sampler);
        let (shares, big_keys) = self.memory_sampler.sample(store, now);
        let memory = MemoryUsage::of(store.budget());
        let (expiries, wave) = expiries::sample(store, now);
        let mut point = Point {
            time: now,
            seconds,
            commands,
            writes,
            hits,
            misses,
            evictions,
            memory,
            shares,
            simulated,
            wave: wave.map(Box::new),
            ..Point::default()
        };
        let shared = statistics.shared.as_ref().map(|status| SharedLink {
            down: status.down.as_deref().map(format::cause),
            was_lost: status.gaps > 0,
            unsent_keys: status.pending,
        });
        point.is_shared_down = shared.as_ref().is_some_and(|link| link.down.is_some());
        let largest_client =
            statistics.largest_client.as_ref().map(|client| (describe(client), client.buffered_bytes));
        let policy = statistics.policy;
        let mut current =
            Current { hot_keys, big_keys, expiries, largest_client, policy, shared, ..Current::default() };
        self.refusal_counters.add(&statistics, &mut point, &mut current);
        self.source_counters.add_origins(statistics.origins, &mut point);
        self.source_counters.add_sources(statistics.sources, store, &mut point, &mut current);
        point.demand = Demand::of(&point);
        (point, current)
    }
}

/// In the format of CLIENT LIST.
fn describe(client: &ClientStatistics) -> String {
    let name = format::key(client.name.as_bytes());
    let name = if name.is_empty() { name } else { format!(" name={name}") };
    format!("id={} addr={}{name}", client.id, client.address)
}
