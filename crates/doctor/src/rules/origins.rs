//! Trouble with an origin's breakers and its stream of changes.

use super::{Symptom, last, source_total, subject_of, within};
use crate::format::{counted, millis};
use crate::history::{Current, FAILED, OriginPoint, Point, STALE, SourceInfo, SourcePoint, SourceState};
use crate::report::Subject;

const FELT_POINTS: usize = 5;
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

/// Whether an open breaker has lately been in a reader's way. With no reader nothing tries the origin, so the
/// breaker would stay open long after its cause had gone.
fn was_felt(points: &[Point], info: &SourceInfo) -> bool {
    let felt = |source: &SourcePoint| source.failed_queries + source.reads[FAILED] + source.reads[STALE];
    source_total(last(points, FELT_POINTS), info, felt) > 0.0
}

/// Adds what the failures of these sources came to in the last minute.
fn with_failures(mut symptom: Symptom, points: &[Point], sources: &[&SourceState]) -> Symptom {
    let minute = last(points, 60);
    let count = |of: fn(&SourcePoint) -> f32| -> f32 {
        sources.iter().map(|state| source_total(minute, &state.info, of)).sum()
    };
    let counts = [
        (count(|source| source.failed_queries), "load", "failed at the origin"),
        (count(|source| source.reads[FAILED]), "read", "got ORIGINDOWN"),
        (count(|source| source.reads[STALE]), "read", "got a stale copy"),
    ];
    for (count, noun, what) in counts.into_iter().filter(|&(count, ..)| count > 0.0) {
        symptom.severity += count;
        symptom.evidence.push(format!("{} {what} {}.", counted(count, noun), within(minute)));
    }
    let failed = sources.iter().filter(|state| state.failed_query.is_some());
    let latest = failed.max_by_key(|state| state.last_error.as_ref().map(|error| error.time));
    Symptom { cause: latest.and_then(|state| state.failed_query.clone()), ..symptom }
}

pub(super) fn open_breaker(points: &[Point], current: &Current, origin: &OriginPoint) -> Option<Symptom> {
    if !origin.breaker_open {
        return None;
    }
    let its_sources =
        current.sources.iter().filter(|state| state.info.origin.as_deref() == Some(&*origin.name));
    let sources: Vec<_> = its_sources.collect();
    if !sources.iter().any(|state| was_felt(points, &state.info)) {
        return None;
    }
    let message =
        format!("The breaker of origin `{}` is open, because its queries keep failing.", origin.name);
    let remedy =
        "Mend the cause; `tidewall check` tries the origin. The breaker closes by itself once it answers.";
    Some(with_failures(symptom("breaker-open", origin, message, Vec::new(), remedy), points, &sources))
}

/// While the origin's breaker is open, that is the finding.
pub(super) fn open_source_breaker(points: &[Point], state: &SourceState) -> Option<Symptom> {
    let info = &*state.info;
    let latest = points.last()?;
    let origin = latest.origin(info.origin.as_deref()?)?;
    if origin.breaker_open || !latest.source(&info.name)?.breaker_open || !was_felt(points, info) {
        return None;
    }
    let message = format!("The breaker of source `{}` is open, because its queries keep failing.", info.name);
    let evidence = vec![format!(
        "The breaker of its origin `{}` is closed, so other sources go on loading.",
        origin.name
    )];
    let remedy = "Mend the cause, such as a changed column or a locked table. The breaker closes by itself once the \
                  source's queries are answered.";
    let symptom =
        Symptom { subject: subject_of(info), ..symptom("breaker-open", origin, message, evidence, remedy) };
    Some(with_failures(symptom, points, &[state]))
}

pub(super) fn lost_stream(points: &[Point], origin: &OriginPoint) -> Option<Symptom> {
    let cause = origin.stream_down.as_ref()?;
    let down = latest_while(points, origin, |origin| origin.stream_down.is_some());
    if down.len() < if origin.stream_losses > 0 { LOST_POINTS } else { UNCONNECTED_POINTS } {
        return None;
    }
    let message = format!("The change stream of origin `{}` is down.", origin.name);
    let evidence = vec![
        "Meanwhile its sources keep values for a second at most and their gates stand open, \
         so the origin gets more queries."
            .into(),
    ];
    let remedy = "Mend the cause; `tidewall check` prints the SQL for a missing setting or privilege. \
                  The stream reconnects by itself.";
    Some(Symptom {
        cause: Some(cause.to_string()),
        ..symptom("stream-lost", origin, message, evidence, remedy)
    })
}

pub(super) fn lagging_stream(points: &[Point], origin: &OriginPoint) -> Option<Symptom> {
    let behind = latest_while(points, origin, |origin| origin.stream_lag_ms >= Some(MIN_LAG_MS));
    let lag = origin.stream_lag_ms.filter(|_| behind.len() >= LAG_POINTS)? as f32;
    let message = format!("The change stream of origin `{}` fell {} behind.", origin.name, millis(lag));
    let evidence = vec![
        format!("By then it had been at least {} behind for {} s.", millis(MIN_LAG_MS as f32), behind.len()),
        "A changed row's old value is served for that long, and a gate hides a new row.".into(),
    ];
    let remedy = "Look for a bulk write, a long transaction or a slow link to the database. \
                  Where a write must be read at once, DEL its key too.";
    Some(Symptom { severity: lag, ..symptom("stream-lag", origin, message, evidence, remedy) })
}

pub(super) fn unreachable(current: &Current, origin: &OriginPoint) -> Option<Symptom> {
    let cause = current.unreachable.get(&*origin.name).cloned()?;
    let message = format!("Origin `{}` cannot be connected to.", origin.name);
    let evidence = vec!["Reads of its sources that need a load will fail.".into()];
    let remedy = "Mend the cause; `tidewall check` tries the origin. It is tried again every few seconds.";
    Some(Symptom { cause: Some(cause), ..symptom("unreachable-origin", origin, message, evidence, remedy) })
}
