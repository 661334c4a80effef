//! Trouble with one source's loads.

use super::{Symptom, last, rate, source_total, subject_of, total};
use crate::format::{about, millis, percent};
use crate::history::{FAILED, GATED, LOADED, NULL, Point, Queries, SHED, SourceInfo};

const SLOWER_TIMES: f32 = 3.0;
const SLOWER_BY_MS: f32 = 20.0;
/// It takes this many seconds with queries, and this many queries, to be slow.
const SLOW_POINTS: usize = 3;
const SLOW_QUERIES: f32 = 5.0;
const BASELINE_QUERIES: f32 = 20.0;
pub(super) const FLOOD_POINTS: usize = 5;
const FLOOD_READS: f32 = 1000.0;
const FLOOD_LOADS: f32 = 500.0;
const KEPT_OUT_OF_LOG: &str = "Find the write that was kept out of the change log, as by `sql_log_bin = 0`.";

pub(super) fn slow(points: &[Point], info: &SourceInfo) -> Option<Symptom> {
    // A warm-up's batches take longer than callers' queries.
    let queries = |point: &Point| {
        let source = point.source(&info.name).filter(|source| !source.is_warming)?;
        Some((source.queries.mean_millis()?, source.queries))
    };
    queries(points.last()?).filter(|&(mean, _)| mean >= SLOWER_BY_MS)?;
    let mut earlier: Vec<_> = points.iter().filter_map(queries).collect();
    let mut recent = Queries::default();
    let mut quickest = f32::INFINITY;
    let mut taken = 0;
    while taken < SLOW_POINTS || recent.count < SLOW_QUERIES {
        let (mean, queries) = earlier.pop()?;
        recent.add(queries);
        quickest = quickest.min(mean);
        taken += 1;
    }
    let known: f32 = earlier.iter().map(|(_, queries)| queries.count).sum();
    earlier.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut passed = 0.0;
    let &(usual, _) = earlier.iter().find(|(_, queries)| {
        passed += queries.count;
        passed >= known / 2.0
    })?;
    if known < BASELINE_QUERIES || quickest < (SLOWER_TIMES * usual).max(usual + SLOWER_BY_MS) {
        return None;
    }

    let now = recent.mean_millis()?;
    let name = &info.name;
    let origin = points.last()?.origin(info.origin.as_deref()?)?;
    let mut evidence = vec![
        format!(
            "That is the mean of its last {} queries, against {} before them.",
            recent.count,
            about(known)
        ),
        format!(
            "Origin `{}` is running {} queries of the {} allowed, and {} keys are waiting.",
            origin.name, origin.running, origin.max_concurrency, origin.queued
        ),
    ];
    let refused =
        source_total(last(points, FLOOD_POINTS), info, |source| source.reads[SHED] + source.reads[FAILED]);
    if refused > 0.0 {
        evidence.push(format!("{refused} reads failed or were shed in the last {FLOOD_POINTS} s."));
    }
    let mut remedy = String::from(
        "Look at the origin for locks, a lost index or other load, and at whether this machine is short of CPU.",
    );
    if !info.has_stale_while_revalidate && !info.is_strict {
        remedy += " `stale-while-revalidate` would spare readers the wait.";
    }
    Some(Symptom {
        kind: "slow-source",
        subject: subject_of(info),
        severity: now,
        message: format!(
            "Source `{name}` takes {} to load, where it usually takes {}.",
            millis(now),
            millis(usual)
        ),
        evidence,
        remedy,
        ..Symptom::default()
    })
}

pub(super) fn absent_flood(points: &[Point], info: &SourceInfo) -> Option<Symptom> {
    points.last()?.source(&info.name)?;
    let points = last(points, FLOOD_POINTS);
    let reads = source_total(points, info, |source| source.reads.iter().sum());
    let loads = source_total(points, info, |source| source.reads[LOADED]);
    let nulls = source_total(points, info, |source| source.reads[NULL]);
    let gated = source_total(points, info, |source| source.reads[GATED]);
    let loaded_absent = source_total(points, info, |source| source.found_absent);
    let absent = nulls + gated + loaded_absent;
    let is_reaching_origin = loaded_absent >= FLOOD_LOADS.max(loads / 2.0);
    if absent < FLOOD_READS.max(reads / 2.0) && !is_reaching_origin {
        return None;
    }
    let mut remedy = String::from(match (is_reaching_origin, info.has_gate) {
        (false, _) => "Few of them reach the origin. Find the client that asks for them, with MONITOR.",
        (true, true) => "The source's gate is standing open; TW.SOURCES says why.",
        (true, false) => {
            "Set `bloom = true` on the source, if it can list its keys, so that they are refused from memory."
        }
    });
    let origin = points.last()?.origin(info.origin.as_deref()?)?;
    if is_reaching_origin && origin.max_rate.is_none() {
        remedy += " `max-rate` would cap the origin's load.";
    }
    let a_second = absent / total(points, |point| point.seconds);
    let share = |part| percent(part, absent);
    Some(Symptom {
        kind: "absent-flood",
        subject: subject_of(info),
        severity: a_second,
        message: format!(
            "Source `{}` is asked for about {} absent keys a second.",
            info.name,
            about(a_second)
        ),
        evidence: vec![
            format!("That is {} of its reads.", percent(absent, reads)),
            format!(
                "The gate answered {}, remembered nulls {} and the origin {}.",
                share(gated),
                share(nulls),
                share(loaded_absent)
            ),
            format!(
                "The source makes about {} queries a second.",
                about(rate(points, |point| point
                    .source(&info.name)
                    .map_or(0.0, |source| source.queries.count)))
            ),
        ],
        remedy,
        ..Symptom::default()
    })
}

pub(super) fn hidden_row(points: &[Point], info: &SourceInfo) -> Option<Symptom> {
    points.last()?.source(&info.name).filter(|source| source.hidden_rows > 0.0)?;
    let rows = source_total(points, info, |source| source.hidden_rows);
    let advice = if info.is_followed {
        KEPT_OUT_OF_LOG
    } else {
        "DEL a row's key after inserting it, or set `follow-changes = true` on the origin."
    };
    Some(Symptom {
        kind: "hidden-row",
        subject: subject_of(info),
        severity: rows,
        message: format!("The gate of source `{}` hid a row that exists, so its readers got nil.", info.name),
        evidence: vec![
            format!("Audits of refused keys found {rows} within five minutes; the log has their keys."),
            "An audit checks at most one key a second, so there may be more.".into(),
        ],
        remedy: format!("{advice} `TW.INVALIDATE {}` opens the gate until it is rebuilt.", info.name),
        ..Symptom::default()
    })
}

pub(super) fn stale_value(points: &[Point], info: &SourceInfo) -> Option<Symptom> {
    points.last()?.source(&info.name).filter(|source| source.audit_stale > 0.0)?;
    let stale = source_total(points, info, |source| source.audit_stale);
    let audited = source_total(points, info, |source| source.audited);
    let advice = if info.is_followed {
        KEPT_OUT_OF_LOG
    } else {
        "DEL a row's key after changing it, or set `follow-changes = true` on the origin."
    };
    Some(Symptom {
        kind: "stale-value",
        subject: subject_of(info),
        severity: stale,
        message: format!("Source `{}` held a value whose row had changed unannounced.", info.name),
        evidence: vec![
            format!("The audit compared {audited} within five minutes, and dropped {stale} as stale."),
            "It takes only a sample, so there may be more. The log has some of their keys.".into(),
        ],
        remedy: format!("{advice} `TW.INVALIDATE {}` drops all of the source's values.", info.name),
        ..Symptom::default()
    })
}
