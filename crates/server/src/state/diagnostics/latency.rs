//! The worst command of each second that had one above `latency-monitor-threshold`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_settings::Settings;
use tidewall_spec::{FAST, Spec};

const MOST_SPIKES: usize = 160;

#[derive(Default)]
pub(crate) struct Latency {
    /// In milliseconds; 0 is off.
    pub threshold: AtomicU64,
    pub events: Mutex<BTreeMap<&'static str, Event>>,
}

#[derive(Default)]
pub(crate) struct Event {
    /// A Unix second and milliseconds, oldest first.
    pub spikes: VecDeque<[u64; 2]>,
    pub worst: u64,
}

impl Latency {
    pub(crate) fn configure(&self, settings: &Settings) {
        self.threshold.store(settings.latency_monitor_threshold, Relaxed);
    }

    pub(crate) fn note(&self, spec: &Spec, now: u64, took: Duration) {
        let second = now / 1000;
        let millis = took.as_millis() as u64;
        if !(1..=millis).contains(&self.threshold.load(Relaxed)) {
            return;
        }
        let mut events = self.events.lock();
        let event = events.entry(if spec.has(FAST) { "fast-command" } else { "command" }).or_default();
        let same_second = event.spikes.pop_back_if(|[last, _]| *last == second);
        event.spikes.push_back([second, millis.max(same_second.map_or(0, |[_, millis]| millis))]);
        event.spikes.drain(..event.spikes.len().saturating_sub(MOST_SPIKES));
        event.worst = event.worst.max(millis);
    }
}
