//! A cache whose misses more memory would end.

use tidewall_store::sizing::MissCause;

use super::{Symptom, last, source_total, total};
use crate::format::{about, bytes, percent};
use crate::history::{Current, Point};
use crate::report::{Curve, CurvePoint};
use crate::sizing::{at_present_size, curve};

/// It has ended when this many points have had no eviction, or when the curve of this many no longer says so.
const QUIET_POINTS: usize = 10;
const LATEST_POINTS: usize = 30;
/// More memory must end this share of the misses, and this share of the reads, of all or of one source's.
const SHARE_OF_MISSES: f32 = 1.0 / 3.0;
const SHARE_OF_READS: f32 = 0.1;
const MIN_MISSES: f32 = 1000.0;
/// Fewer of them in the sample could be chance.
const MIN_SAMPLED_MISSES: f32 = 50.0;
/// The size to set leaves this share of the misses that any simulated size would end.
const SHARE_LEFT: f32 = 0.1;
const MB: u64 = 1 << 20;

pub(super) fn too_small(points: &[Point], current: &Current) -> Option<Symptom> {
    let points = at_present_size(points);
    if total(last(points, QUIET_POINTS), |point| point.evictions) == 0.0 {
        return None;
    }
    telling_curve(last(points, LATEST_POINTS), current)?;
    let curve = telling_curve(points, current)?;
    let avoidable = avoidable(&curve);
    if avoidable < MIN_MISSES.max(MIN_SAMPLED_MISSES / curve.sampled_share) {
        return None;
    }
    let present = curve.present();
    let largest = curve.points.last()?;
    let is_enough = |point: &&CurvePoint| (point.misses - largest.misses) as f32 <= SHARE_LEFT * avoidable;
    let enough = curve.points.iter().find(is_enough)?;
    // The working set is an estimate, and the sizes between two simulated ones are not known.
    let all_keys = curve.working_set.map_or(u64::MAX, |bytes| bytes + bytes / 6);
    let megabytes =
        all_keys.clamp(enough.maxmemory / 2, enough.maxmemory).max(present.maxmemory / 4 * 5).div_ceil(MB);
    let size = bytes((megabytes * MB) as f32);
    let missing = |point: &CurvePoint| percent(point.misses as f32, curve.reads as f32);

    let mut evidence = vec![
        format!(
            "About {} keys were evicted in the last {:.0} s.",
            about(total(points, |point| point.evictions)),
            curve.seconds
        ),
        format!(
            "The database gets about {} queries a second, and would get about {}.",
            about(present.queries_a_second),
            about(enough.queries_a_second)
        ),
    ];
    let between =
        curve.points.iter().filter(|point| point.scale > present.scale && point.scale < enough.scale);
    evidence.extend(
        between
            .map(|point| format!("With {}, {} would miss.", bytes(point.maxmemory as f32), missing(point))),
    );
    if enough == largest && curve.working_set.is_none() {
        evidence.push("No larger size was simulated, so still more may help.".into());
    }
    evidence.push(format!("These are estimates, from one key in {}.", about(curve.sampled_share.recip())));
    Some(Symptom {
        kind: "too-small",
        message: format!(
            "The cache is too small: {} of reads miss in {}, and about {} would in {size}.",
            missing(present),
            bytes(present.maxmemory as f32),
            missing(enough)
        ),
        evidence,
        remedy: format!(
            "If the machine has the memory, run `CONFIG SET maxmemory {megabytes}mb`, and set it in the configuration file too."
        ),
        maxmemory: Some(megabytes * MB),
        ..Symptom::default()
    })
}

fn avoidable(curve: &Curve) -> f32 {
    curve.points.last().map_or(0.0, |largest| (curve.present().misses - largest.misses) as f32)
}

/// The curve of the points, if it falls far enough.
fn telling_curve(points: &[Point], current: &Current) -> Option<Curve> {
    let curve = curve(points)?;
    let avoidable = avoidable(&curve);
    // One busy source that always hits would otherwise hide another that does not fit.
    let starves_a_source = || {
        current.sources.iter().any(|state| {
            let evicted =
                source_total(points, &state.info, |source| source.misses[MissCause::Evicted as usize]);
            evicted > SHARE_OF_READS * source_total(points, &state.info, |source| source.reads.iter().sum())
                && evicted > avoidable / 2.0
        })
    };
    let matters = avoidable > SHARE_OF_MISSES * curve.present().misses as f32
        && (avoidable >= SHARE_OF_READS * curve.reads as f32 || starves_a_source());
    matters.then_some(curve)
}
