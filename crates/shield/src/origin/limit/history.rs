//! What queries have taken so far, to tell when they have become much slower.

use std::collections::HashMap;
use std::f64::consts::LN_2;
use std::time::Duration;

use super::window::{Class, Sample, Window};
use crate::origin::LaneId;

/// A busy machine delays a query by less than this without any trouble at the origin.
const LEAST_DELAY: Duration = Duration::from_millis(10);
const LEAST_CONGESTED: Duration = Duration::from_millis(100);
/// A node that starts under overload has seen nothing better, so it assumes that queries can be this quick.
const HIGHEST_FIRST_BASELINE: Duration = Duration::from_millis(250);
const SHORTEST_STREAK: usize = 8;
/// The usual latency is a running mean of about this many queries.
const REMEMBERED: f64 = 16.0;
const FEWEST_FOR_A_BASELINE: f64 = 8.0;
/// A timeout counts as at least four times the usual latency, which may not be known.
const SLOWDOWN_OF_A_TIMEOUT: f64 = 2.0 * LN_2;

pub(super) struct Surge {
    /// The logarithm of how many times slower queries are.
    pub slowdown: f64,
    pub window: Window,
}

/// Logarithms of one class's latencies.
struct Latencies {
    usual: f64,
    count: f64,
    /// The lowest that `usual` has been, since a trial last showed that it had risen for another reason than load.
    baseline: f64,
}

#[derive(Default)]
pub(super) struct History {
    classes: HashMap<Class, Latencies>,
    /// The latest queries, if each took over twice as long as usual, with their slowdowns.
    streak: Vec<(Sample, f64)>,
}

impl History {
    /// A streak must be longer than `running`, since one pause of either machine delays all that are running.
    pub fn note(&mut self, sample: Sample, running: usize) -> Option<Surge> {
        let usual = self.classes.get(&sample.class).map(|known| known.usual);
        let slowdown = usual.map_or(0.0, |usual| sample.log_latency() - usual);
        let delay = sample.latency.as_secs_f64() * (1.0 - (-slowdown).exp());
        if sample.has_timed_out {
            self.streak.push((sample, slowdown.max(SLOWDOWN_OF_A_TIMEOUT)));
        } else if slowdown > LN_2 && delay > LEAST_DELAY.as_secs_f64() {
            self.streak.push((sample, slowdown));
        } else {
            // The first query of a class shows nothing either way.
            if usual.is_some() {
                for (slow, _) in std::mem::take(&mut self.streak) {
                    self.learn(&slow);
                }
            }
            self.learn(&sample);
        }
        (self.streak.len() > running.max(SHORTEST_STREAK)).then(|| self.end_streak())
    }

    /// Whether queries time out or are far slower than they have been, and no trial has explained it.
    pub fn suspects_congestion(&self, window: &Window) -> bool {
        let slowdown = window.slowdown(|class| self.classes.get(class).map(|known| known.baseline));
        let is_slow = slowdown > LN_2 && window.mean_latency() > Some(LEAST_CONGESTED);
        is_slow || window.has_many_timeouts()
    }

    /// The present latencies are not from load.
    pub fn reset_baselines(&mut self) {
        for known in self.classes.values_mut() {
            known.baseline = known.usual;
        }
    }

    pub fn forget(&mut self, lane: LaneId) {
        self.classes.retain(|class, _| class.lane != lane);
        self.streak.retain(|(sample, _)| sample.class.lane != lane);
    }

    /// The streak's latencies become the usual ones, so one slowdown is one surge.
    fn end_streak(&mut self) -> Surge {
        // The earlier half may have begun before the slowdown.
        let streak = std::mem::take(&mut self.streak);
        let later = &streak[streak.len() / 2..];
        for (sample, _) in later.iter().filter(|(sample, _)| !sample.has_timed_out) {
            self.classes.entry(sample.class).and_modify(|known| known.count = 0.0);
        }
        let mut window = Window::default();
        let mut slowdowns = 0.0;
        for (sample, slowdown) in later {
            self.learn(sample);
            window.add(sample);
            window.timeouts += usize::from(sample.has_timed_out);
            slowdowns += slowdown;
        }
        Surge { slowdown: slowdowns / later.len() as f64, window }
    }

    fn learn(&mut self, sample: &Sample) {
        if !sample.has_timed_out {
            let latency = sample.log_latency();
            let baseline = HIGHEST_FIRST_BASELINE.as_secs_f64().ln();
            let known = self.classes.entry(sample.class).or_insert(Latencies {
                usual: latency,
                count: 0.0,
                baseline,
            });
            known.count = REMEMBERED.min(known.count + 1.0);
            known.usual += (latency - known.usual) / known.count;
            if known.count >= FEWEST_FOR_A_BASELINE {
                known.baseline = known.baseline.min(known.usual);
            }
        }
    }
}
