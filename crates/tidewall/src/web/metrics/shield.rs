//! The metrics of origins and sources.

use std::fmt;
use std::iter::zip;

use tidewall_shield::{FlushCause, GateState, Limits, OriginStatus, SharedStatus, Shield, SourceStatus};
use tidewall_store::sizing::MissCause;

use super::writer::Kind::{self, Counter, Gauge};
use super::writer::{MetricWriter, Number};
use crate::web::sources::SourceSnapshot;

type OfOrigin = fn(&OriginStatus, &Limits) -> Number;
/// None where the source has no gate, or no stream.
type OfSource = fn(&SourceStatus) -> Option<Number>;

#[rustfmt::skip]
const OF_ORIGINS: &[(Kind, &str, &str, OfOrigin)] = &[
    (Counter, "origin_queries", "Queries begun, key scans and lookups included.", |status, _| status.queries.into()),
    (Counter, "origin_failures", "Queries that a breaker counted as failed.", |status, _| status.failures.into()),
    (Gauge, "origin_running_queries", "Queries under way.", |status, _| status.running.into()),
    (Gauge, "origin_concurrency_limit", "How many may be under way now.", |status, _| status.limit.into()),
    (Gauge, "origin_max_concurrency", "The setting max-concurrency.", |_, limits| limits.max_concurrency.into()),
    (Gauge, "origin_queued_keys", "Keys waiting for a query.", |status, _| status.queued.into()),
    (Gauge, "origin_breaker_open", "Whether the origin's breaker is open.", |status, _| status.breaker_open.into()),
];

#[rustfmt::skip]
const OF_SOURCES: &[(Kind, &str, &str, OfSource)] = &[
    (Counter, "misses_estimated", "Misses whose cause was taken from a sample.", |status| Some(status.reads.misses.estimated.into())),
    (Gauge, "source_keys", "Fresh values.", |status| Some(status.keys.into())),
    (Gauge, "source_stale_copies", "Values past their TTL that are kept.", |status| Some(status.stale_copies.into())),
    (Gauge, "source_nulls", "Remembered nulls.", |status| Some(status.nulls.into())),
    (Gauge, "source_remembered_failures", "Keys whose failed load is remembered.", |status| Some(status.failures.into())),
    (Gauge, "source_memory_bytes", "Memory for the source's entries.", |status| Some(status.memory.into())),
    (Gauge, "source_warming", "Whether a warm-up is under way.", |status| Some(status.warm.running.into())),
    (Gauge, "source_breaker_open", "Whether the source's own breaker is open.", |status| Some(status.breaker_open.into())),
    (Counter, "source_audited", "Values that the audit compared with the origin.", |status| Some(status.audited.into())),
    (Counter, "source_audit_stale", "Those of them that were stale.", |status| Some(status.audit_stale.into())),
    (Gauge, "gate_built", "Whether the gate is in use.", |status| Some((status.gate.as_ref()?.state == GateState::Built).into())),
    (Gauge, "gate_keys", "Keys that the gate knows.", |status| Some(status.gate.as_ref()?.keys.into())),
    (Counter, "gate_builds", "Finished builds.", |status| Some(status.gate.as_ref()?.builds.into())),
    (Counter, "gate_hidden_rows", "Rows that audits found behind it.", |status| Some(status.gate.as_ref()?.hidden_rows.into())),
    (Gauge, "stream_up", "Whether changes are being followed.", |status| Some(status.stream.as_ref()?.down.is_none().into())),
    (Gauge, "stream_lag_seconds", "How far behind the stream was last.", |status| Some(status.stream.as_ref()?.lag?.into())),
    (Counter, "stream_changed_keys", "Keys that it invalidated.", |status| Some(status.stream.as_ref()?.keys_changed.into())),
    (Counter, "stream_changed_groups", "Groups that it invalidated.", |status| Some(status.stream.as_ref()?.groups_changed.into())),
    (Counter, "stream_lookups", "Statements to find a change's keys.", |status| Some(status.stream.as_ref()?.lookups.into())),
    (Counter, "stream_failed_lookups", "Those that failed.", |status| Some(status.stream.as_ref()?.failed_lookups.into())),
    (Counter, "stream_flushes", "Times that it invalidated the source.", |status| Some(status.stream.as_ref()?.flushes.into())),
    (Counter, "stream_losses", "Times that it was lost.", |status| Some(status.stream.as_ref()?.losses.into())),
];

pub(super) fn write(writer: &mut MetricWriter, shield: &Shield, snapshots: &[SourceSnapshot]) -> fmt::Result {
    writer.one(Gauge, "ready", "Whether gates, warm-ups and streams are all in order.", shield.is_ready())?;
    shield.shared_status().map_or(Ok(()), |status| shared(writer, &status))?;
    origins(writer, shield)?;
    sources(writer, snapshots)?;
    streams(writer, snapshots)
}

fn shared(writer: &mut MetricWriter, status: &SharedStatus) -> fmt::Result {
    writer.one(Gauge, "shared_up", "Whether the shared tier is connected.", status.down.is_none())?;
    writer.one(Gauge, "shared_nodes", "Nodes heard lately, this one included.", status.nodes)?;
    writer.one(Gauge, "shared_pending_keys", "Invalidations not yet acknowledged.", status.pending)?;
    writer.one(Counter, "shared_hits", "Loads that the tier answered.", status.hits)?;
    writer.one(Counter, "shared_locks_taken", "Loads from an origin under a lock.", status.locks_taken)?;
    writer.one(Counter, "shared_lock_waits", "Loads that waited for another node.", status.lock_waits)?;
    writer.one(Counter, "shared_locks_lost", "Loads that lost their lock.", status.locks_lost)?;
    writer.one(Counter, "shared_gaps", "Lost links and missed messages.", status.gaps)?;
    writer.one(Counter, "shared_renewals", "Sources emptied on every node.", status.renewals)?;
    writer.one(Counter, "shared_errors", "Calls to the tier that failed.", status.errors)
}

fn streams(writer: &mut MetricWriter, sources: &[SourceSnapshot]) -> fmt::Result {
    let streams =
        sources.iter().filter_map(|source| Some((source.name.as_str(), source.status.stream.as_ref()?)));
    let flushes = streams.clone().flat_map(|(source, stream)| {
        FlushCause::ALL.iter().map(move |&cause| ([source, cause.name()], stream.flushes_by_cause.of(cause)))
    });
    writer.each(
        Counter,
        "stream_flushes_by_cause",
        "Flushes, by their cause.",
        ["source", "cause"],
        flushes,
    )?;

    let tables = streams.flat_map(|(source, stream)| {
        stream.tables.iter().map(move |traced| ([source, &traced.table, traced.tracing.name()], true))
    });
    let labels = ["source", "table", "traced_by"];
    writer.each(Gauge, "stream_table", "How a table's changes reach a source.", labels, tables)
}

fn origins(writer: &mut MetricWriter, shield: &Shield) -> fmt::Result {
    let origins = shield.origins();
    let snapshots: Vec<_> =
        origins.iter().map(|origin| (origin.name(), origin.status(), origin.limits())).collect();
    for &(kind, name, help, number) in OF_ORIGINS {
        let samples = snapshots.iter().map(|(origin, status, limits)| ([*origin], number(status, limits)));
        writer.each(kind, name, help, ["origin"], samples)?;
    }
    Ok(())
}

fn sources(writer: &mut MetricWriter, sources: &[SourceSnapshot]) -> fmt::Result {
    let reads = sources.iter().flat_map(|source| {
        source.outcomes().map(|(outcome, count)| ([source.name.as_str(), outcome], count))
    });
    writer.each(Counter, "reads", "Reads, by where they ended.", ["source", "outcome"], reads)?;

    let misses = sources.iter().flat_map(|source| {
        let counts = zip(MissCause::ALL, source.status.reads.misses.by_cause);
        counts.map(|(cause, count)| ([source.name.as_str(), cause.name()], count))
    });
    writer.each(Counter, "misses", "Reads that began a load, by cause.", ["source", "cause"], misses)?;

    let loaded = sources.iter().filter(|source| source.origin.is_some());
    let times = loaded.map(|source| (source.name.as_str(), &source.status.load_times));
    writer.histograms("load_duration_seconds", "The time that queries took.", "source", times)?;

    for &(kind, name, help, number) in OF_SOURCES {
        let samples =
            sources.iter().filter_map(|source| Some(([source.name.as_str()], number(&source.status)?)));
        writer.each(kind, name, help, ["source"], samples)?;
    }
    Ok(())
}
