//! The metrics of origins and sources.

use std::fmt;

use tidewall_shield::{GateState, Limits, OriginStatus, SharedStatus, Shield, SourceStatus};

use super::sheet::Kind::{self, Counter, Gauge};
use super::sheet::{Number, Sheet};
use crate::web::sources::SourceReading;

type OfOrigin = fn(&OriginStatus, &Limits) -> Number;
/// None where the source has no gate, or no stream.
type OfSource = fn(&SourceStatus) -> Option<Number>;

#[rustfmt::skip]
const OF_ORIGINS: &[(Kind, &str, &str, OfOrigin)] = &[
    (Counter, "origin_queries", "Queries begun, key scans included.", |at, _| at.queries.into()),
    (Counter, "origin_failures", "Queries that the breaker counted as failed.", |at, _| at.failures.into()),
    (Gauge, "origin_running_queries", "Queries under way.", |at, _| at.running.into()),
    (Gauge, "origin_concurrency_limit", "The setting max-concurrency.", |_, limits| limits.max_concurrency.into()),
    (Gauge, "origin_queued_keys", "Keys waiting for a query.", |at, _| at.queued.into()),
    (Gauge, "origin_breaker_open", "Whether the breaker is open.", |at, _| at.breaker_open.into()),
];

#[rustfmt::skip]
const OF_SOURCES: &[(Kind, &str, &str, OfSource)] = &[
    (Gauge, "source_keys", "Fresh values.", |at| Some(at.keys.into())),
    (Gauge, "source_stale_copies", "Values past their TTL that are kept.", |at| Some(at.stale_copies.into())),
    (Gauge, "source_nulls", "Remembered nulls and failures.", |at| Some(at.nulls.into())),
    (Gauge, "source_memory_bytes", "Memory for the source's entries.", |at| Some(at.memory.into())),
    (Gauge, "source_warming", "Whether a warm-up is under way.", |at| Some(at.warm.running.into())),
    (Gauge, "gate_built", "Whether the gate is in use.", |at| Some((at.gate.as_ref()?.state == GateState::Built).into())),
    (Gauge, "gate_keys", "Keys that the gate knows.", |at| Some(at.gate.as_ref()?.keys.into())),
    (Counter, "gate_builds", "Finished builds.", |at| Some(at.gate.as_ref()?.builds.into())),
    (Counter, "gate_hidden_rows", "Rows that audits found behind it.", |at| Some(at.gate.as_ref()?.hidden_rows.into())),
    (Gauge, "stream_up", "Whether changes are being followed.", |at| Some(at.stream.as_ref()?.down.is_none().into())),
    (Gauge, "stream_lag_seconds", "How far behind the stream was last.", |at| Some(at.stream.as_ref()?.lag?.into())),
    (Counter, "stream_changed_keys", "Keys that it invalidated.", |at| Some(at.stream.as_ref()?.keys_changed.into())),
    (Counter, "stream_flushes", "Times that it invalidated the source.", |at| Some(at.stream.as_ref()?.flushes.into())),
    (Counter, "stream_losses", "Times that it was lost.", |at| Some(at.stream.as_ref()?.losses.into())),
];

pub(super) fn write(sheet: &mut Sheet, shield: &Shield, readings: &[SourceReading]) -> fmt::Result {
    sheet.one(Gauge, "ready", "Whether gates, warm-ups and streams are all in order.", shield.is_ready())?;
    shield.shared_status().map_or(Ok(()), |status| shared(sheet, &status))?;
    origins(sheet, shield)?;
    sources(sheet, readings)
}

fn shared(sheet: &mut Sheet, status: &SharedStatus) -> fmt::Result {
    sheet.one(Gauge, "shared_up", "Whether the shared tier is connected.", status.down.is_none())?;
    sheet.one(Gauge, "shared_nodes", "Nodes heard lately, this one included.", status.nodes)?;
    sheet.one(Gauge, "shared_pending_keys", "Invalidations not yet acknowledged.", status.pending)?;
    sheet.one(Counter, "shared_hits", "Loads that the tier answered.", status.hits)?;
    sheet.one(Counter, "shared_locks_taken", "Loads from an origin under a lock.", status.locks_taken)?;
    sheet.one(Counter, "shared_lock_waits", "Loads that waited for another node.", status.lock_waits)?;
    sheet.one(Counter, "shared_locks_lost", "Loads that lost their lock.", status.locks_lost)?;
    sheet.one(Counter, "shared_gaps", "Lost links and missed messages.", status.gaps)?;
    sheet.one(Counter, "shared_renewals", "Sources emptied on every node.", status.renewals)?;
    sheet.one(Counter, "shared_errors", "Calls to the tier that failed.", status.errors)
}

fn origins(sheet: &mut Sheet, shield: &Shield) -> fmt::Result {
    let origins = shield.origins();
    let readings: Vec<_> =
        origins.iter().map(|origin| (origin.name(), origin.status(), origin.limits())).collect();
    OF_ORIGINS.iter().try_for_each(|&(kind, name, help, number)| {
        let samples = readings.iter().map(|(origin, status, limits)| ([*origin], number(status, limits)));
        sheet.each(kind, name, help, ["origin"], samples)
    })
}

fn sources(sheet: &mut Sheet, sources: &[SourceReading]) -> fmt::Result {
    let reads = sources.iter().flat_map(|source| {
        source.outcomes().map(|(outcome, count)| ([source.name.as_str(), outcome], count))
    });
    sheet.each(Counter, "reads", "Reads, by where they ended.", ["source", "outcome"], reads)?;

    let loaded = sources.iter().filter(|source| source.origin.is_some());
    let times = loaded.map(|source| (source.name.as_str(), &source.status.load_times));
    sheet.histograms("load_duration_seconds", "The time that queries took.", "source", times)?;

    OF_SOURCES.iter().try_for_each(|&(kind, name, help, number)| {
        let samples =
            sources.iter().filter_map(|source| Some(([source.name.as_str()], number(&source.status)?)));
        sheet.each(kind, name, help, ["source"], samples)
    })
}
