//! What counts as trouble. Each rule is a pure function of points that are about a second apart.

mod errors;
mod flushes;
mod keys;
mod memory;
mod origins;
mod refusals;
mod sizing;
mod sources;
#[cfg(test)]
mod tests;

use crate::history::{Current, Point, SourceInfo, SourcePoint};
use crate::report::Subject;

/// Errors are counted over this many points.
const ERROR_POINTS: usize = 10;

/// What a rule sees now. It becomes a finding.
#[derive(Debug, Default)]
pub(super) struct Symptom {
    pub kind: &'static str,
    pub subject: Subject,
    /// A finding keeps the message and evidence of its most severe symptom, or of the latest among equals.
    pub severity: f32,
    pub message: String,
    pub cause: Option<String>,
    pub evidence: Vec<String>,
    pub remedy: String,
    pub config: Option<String>,
    pub maxmemory: Option<u64>,
}

/// `points` are oldest first, and end with the one that `current` belongs to.
pub(super) fn apply(points: &[Point], current: &Current) -> Vec<Symptom> {
    let Some(latest) = points.last() else { return Vec::new() };
    let mut symptoms = memory::spikes(points, current);
    for state in current.sources.iter().filter(|state| state.info.origin.is_some()) {
        let info = &state.info;
        symptoms.extend(errors::failing_reads(points, state));
        symptoms.extend(errors::failing_scan(state));
        symptoms.extend(flushes::frequent(points, state));
        symptoms.extend(origins::open_source_breaker(points, state));
        symptoms.extend(sources::slow(points, info));
        symptoms.extend(sources::absent_flood(points, info));
        symptoms.extend(sources::hidden_row(points, info));
        symptoms.extend(sources::stale_value(points, info));
    }
    for origin in &latest.origins {
        symptoms.extend(origins::open_breaker(points, current, origin));
        symptoms.extend(origins::unreachable(current, origin));
        symptoms.extend(origins::lost_stream(points, origin));
        symptoms.extend(origins::lagging_stream(points, origin));
    }
    symptoms.extend(latest.errors.iter().filter_map(|&(code, _)| refusals::requests(points, current, code)));
    symptoms.extend(refusals::connections(points, current));
    symptoms.extend(refusals::shared_down(points, current));
    symptoms.extend(sizing::too_small(points, current));
    symptoms.extend(keys::expiry_wave(points, current));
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

fn source_total(points: &[Point], info: &SourceInfo, of: fn(&SourcePoint) -> f32) -> f32 {
    points.iter().filter_map(|point| point.source(&info.name)).fold(0.0, |sum, source| sum + of(source))
}

/// Such as `within 10 s`.
fn within(points: &[Point]) -> String {
    format!("within {:.0} s", total(points, |point| point.seconds))
}

fn subject_of(info: &SourceInfo) -> Subject {
    Subject { source: Some(info.name.clone()), origin: info.origin.clone(), ..Subject::default() }
}

/// Advice for a source whose origin fails, unless it has taken it or cannot.
fn stale_if_error_advice(info: &SourceInfo) -> &'static str {
    if info.has_stale_if_error || info.is_strict {
        ""
    } else {
        " With `stale-if-error`, the source would serve its expired values meanwhile."
    }
}
