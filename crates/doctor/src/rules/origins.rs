//! Trouble with an origin's breakers and its stream of changes.

use super::{Symptom, last, total};
use crate::format::millis;
use crate::history::{FAILED, OriginPoint, Point, SourceInfo};
use crate::report::Subject;

const LOST_POINTS: usize = 3;
/// A stream gets longer to connect for the first time.
const UNCONNECTED_POINTS: usize = 10;
const LAG_POINTS: usize = 3;
const MIN_LAG_MS: u32 = 2000;

fn symptom(
    kind: &'static str,
    origin: &OriginPoint,
    message: String,
    evidence: Vec<String>,
    remedy: &str,
) -> Symptom {
    let subject = Subject { origin: Some(origin.name.to_string()), ..Subject::default() };
    Symptom { kind, subject, message, evidence, remedy: remedy.into(), ..Symptom::default() }
}

/// The latest points, for as long as `holds` is true of the origin.
fn latest_while<'a>(
    points: &'a [Point],
    origin: &OriginPoint,
    holds: fn(&OriginPoint) -> bool,
) -> &'a [Point] {
    last(
        points,
        points.iter().rev().take_while(|point| point.origin(&origin.name).is_some_and(holds)).count(),
    )
}

pub(super) fn open_breaker(points: &[Point], origin: &OriginPoint) -> Option<Symptom> {
    if !origin.breaker_open {
        return None;
    }
    let minute = last(points, 60);
    let queries =
        |of: fn(&OriginPoint) -> f32| total(minute, |point| point.origin(&origin.name).map_or(0.0, of));
    let failed_reads = total(minute, |point| {
        let sources =
            point.sources.iter().filter(|source| source.info.origin.as_deref() == Some(&origin.name));
        sources.fold(0.0, |sum, source| sum + source.reads[FAILED])
    });
    let message =
        format!("The breaker of origin `{}` is open, because its queries keep failing.", origin.name);
    let evidence = vec![
        format!(
            "{} of its {} queries failed in the last minute.",
            queries(|origin| origin.failures),
            queries(|origin| origin.begun)
        ),
        format!("{failed_reads} reads got ORIGINDOWN in that time."),
    ];
    let remedy = "The ORIGINDOWN error and `tidewall check` give the cause. The breaker closes by itself once the \
                  origin answers, and until then `stale-if-error` serves old values.";
    Some(symptom("breaker-open", origin, message, evidence, remedy))
}

/// While the origin's breaker is open, that is the finding.
pub(super) fn open_source_breaker(points: &[Point], info: &SourceInfo) -> Option<Symptom> {
    let latest = points.last()?;
    let origin = latest.origin(info.origin.as_deref()?)?;
    if origin.breaker_open || !latest.source(&info.name)?.breaker_open {
        return None;
    }
    let failed_reads =
        total(last(points, 60), |point| point.source(&info.name).map_or(0.0, |source| source.reads[FAILED]));
    let message = format!("The breaker of source `{}` is open, because its queries keep failing.", info.name);
    let evidence = vec![
        format!("{failed_reads} of its reads got ORIGINDOWN in the last minute."),
        format!("The breaker of its origin `{}` is closed, so other sources go on loading.", origin.name),
    ];
    let remedy = "The ORIGINDOWN error and `tidewall check` give the cause. Look for a changed column or a locked \
                  table. The breaker closes by itself once the source's queries are answered.";
    let mut symptom = symptom("breaker-open", origin, message, evidence, remedy);
    symptom.subject.source = Some(info.name.clone());
    Some(symptom)
}

pub(super) fn lost_stream(points: &[Point], origin: &OriginPoint) -> Option<Symptom> {
    let cause = origin.stream_down.as_ref()?;
    let down = latest_while(points, origin, |origin| origin.stream_down.is_some());
    if down.len() < if origin.stream_losses > 0 { LOST_POINTS } else { UNCONNECTED_POINTS } {
        return None;
    }
    let message = format!("The change stream of origin `{}` is down.", origin.name);
    let evidence = vec![
        format!("The cause: {}.", cause.trim_end_matches('.')),
        "Meanwhile its sources keep values for a second at most and their gates stand open, \
         so the origin gets more queries."
            .into(),
    ];
    let remedy = "Mend the cause; `tidewall check` prints the SQL for a missing setting or privilege. \
                  The stream reconnects by itself.";
    Some(symptom("stream-lost", origin, message, evidence, remedy))
}

pub(super) fn lagging_stream(points: &[Point], origin: &OriginPoint) -> Option<Symptom> {
    let behind = latest_while(points, origin, |origin| origin.stream_lag_ms >= Some(MIN_LAG_MS));
    let lag = origin.stream_lag_ms.filter(|_| behind.len() >= LAG_POINTS)? as f32;
    let message = format!("The change stream of origin `{}` is {} behind.", origin.name, millis(lag));
    let evidence = vec![
        format!("It has been at least {} behind for {} s.", millis(MIN_LAG_MS as f32), behind.len()),
        "A changed row's old value is served for that long, and a gate hides a new row.".into(),
    ];
    let remedy = "Look for a bulk write, a long transaction or a slow link to the database. \
                  Where a write must be read at once, DEL its key too.";
    Some(Symptom { severity: lag, ..symptom("stream-lag", origin, message, evidence, remedy) })
}
