//! What counts as trouble. Each rule is a pure function of points that are about a second apart.

mod keys;
mod memory;
mod origins;
mod sources;
#[cfg(test)]
mod tests;

use crate::history::{Current, Point};
use crate::report::Subject;

/// What a rule sees now. It becomes a finding.
#[derive(Debug, Default)]
pub(super) struct Symptom {
    pub kind: &'static str,
    pub subject: Subject,
    /// A finding keeps the text of its most severe symptom, or of the latest among equals.
    pub severity: f32,
    pub message: String,
    pub evidence: Vec<String>,
    pub remedy: String,
    pub config: Option<String>,
}

/// `points` are oldest first, and end with the one that `current` belongs to.
pub(super) fn apply(points: &[Point], current: &Current) -> Vec<Symptom> {
    let Some(latest) = points.last() else { return Vec::new() };
    let mut symptoms = memory::spikes(points, current);
    for info in latest.sources.iter().map(|source| &source.info).filter(|info| info.origin.is_some()) {
        symptoms.extend(origins::open_source_breaker(points, info));
        symptoms.extend(sources::slow(points, info));
        symptoms.extend(sources::absent_flood(points, info));
        symptoms.extend(sources::hidden_row(points, info));
        symptoms.extend(sources::stale_value(points, info));
    }
    for origin in &latest.origins {
        symptoms.extend(origins::open_breaker(points, origin));
        symptoms.extend(origins::lost_stream(points, origin));
        symptoms.extend(origins::lagging_stream(points, origin));
    }
    symptoms.extend(keys::expiry_wave(points));
    symptoms.extend(keys::absent_flood(points));
    symptoms.extend(current.hot_keys.iter().filter_map(|hot| keys::hot_key(points, current, hot)));
    symptoms
}

/// The latest `count` points, or all that there are.
fn last(points: &[Point], count: usize) -> &[Point] {
    &points[points.len().saturating_sub(count)..]
}

fn total(points: &[Point], of: impl Fn(&Point) -> f32) -> f32 {
    points.iter().map(of).sum()
}

fn rate(points: &[Point], of: impl Fn(&Point) -> f32) -> f32 {
    total(points, of) / total(points, |point| point.seconds).max(1.0)
}
