//! A source whose reads or key scans end in errors.

use super::{ERROR_POINTS, Symptom, last, source_total, stale_if_error_advice, subject_of, within};
use crate::format::{counted, grouped};
use crate::history::{FAILED, OriginPoint, Point, SHED, SourcePoint, SourceState};

pub(super) fn failing_reads(points: &[Point], state: &SourceState) -> Option<Symptom> {
    let info = &*state.info;
    let latest = points.last()?;
    let source = latest.source(&info.name).filter(|source| source.errors() > 0.0)?;
    let origin = latest.origin(info.origin.as_deref()?)?;
    let points = last(points, ERROR_POINTS);
    let failed = source_total(points, info, |source| source.reads[FAILED]);
    let shed = source_total(points, info, |source| source.reads[SHED]);
    let reads = source_total(points, info, |source| source.reads.iter().sum());

    let mut evidence = Vec::new();
    if failed > 0.0 {
        evidence.push(format!("{} got ORIGINDOWN from origin `{}`.", counted(failed, "read"), origin.name));
    }
    if shed > 0.0 {
        evidence.push(format!(
            "{} got ORIGINBUSY from origin `{}`, whose limit on queries at once stood at {}.",
            counted(shed, "read"),
            origin.name,
            origin.limit
        ));
    }
    let is_failing = |other: &&SourcePoint| other.info.origin == info.origin && other.errors() > 0.0;
    let others = latest.sources.iter().filter(is_failing).count() - 1;
    if others > 0 {
        evidence.push(format!("{} of that origin gave errors too.", counted(others as f32, "other source")));
    }
    let (cause, remedy) = if source.reads[SHED] > source.reads[FAILED] {
        (&state.shed_read, remedy_for_shedding(origin))
    } else {
        (
            &state.failed_read,
            "Mend the cause; `tidewall check` tries the origin and the source's query.".into(),
        )
    };
    Some(Symptom {
        kind: "failing-reads",
        subject: subject_of(info),
        severity: failed + shed,
        message: format!(
            "Source `{}` gave errors to {} of {} {}.",
            info.name,
            grouped((failed + shed) as u64),
            counted(reads, "read"),
            within(points)
        ),
        cause: cause.clone(),
        evidence,
        remedy: remedy + stale_if_error_advice(info),
        ..Symptom::default()
    })
}

/// Names the limit that holds the queries back.
fn remedy_for_shedding(origin: &OriginPoint) -> String {
    if origin.limit < origin.max_concurrency {
        return "The origin slowed down or refused connections under more queries, so its limit was lowered. \
                Make the query cheaper, or the database larger."
            .into();
    }
    let limit = match origin.max_rate {
        Some(rate) if origin.running < origin.limit => format!("`max-rate` from {rate}"),
        _ => format!("`max-concurrency` from {}", origin.max_concurrency),
    };
    format!(
        "If the origin can take more, raise {limit}. Otherwise make the query cheaper, or keep values longer."
    )
}

/// It shows an origin that is missing from the start, before any client has asked.
pub(super) fn failing_scan(state: &SourceState) -> Option<Symptom> {
    let info = &*state.info;
    let cause = state.failed_scan.clone()?;
    Some(Symptom {
        kind: "failing-scan",
        subject: subject_of(info),
        message: format!(
            "Source `{}` could not list its keys from origin `{}`.",
            info.name,
            info.origin.as_ref()?
        ),
        cause: Some(cause),
        evidence: vec![
            "Its gate or its warm-up waits for that, and until then the source is not ready.".into(),
        ],
        remedy: "Mend the cause; `tidewall check` tries the origin. The scan is tried again by itself."
            .into(),
        ..Symptom::default()
    })
}
