//! The metrics of the process, its clients, its memory and its snapshots.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::zip;

use tidewall_doctor::report::FINDING_KINDS;
use tidewall_server::Server;
use tidewall_store::Purpose;

use super::counts::Counts;
use super::writer::Kind::{Counter, Gauge};
use super::writer::MetricWriter;

const PURPOSES: [(&str, Purpose); 12] = [
    ("keys_without_ttl", Purpose::Lasting),
    ("keys_with_ttl", Purpose::Expiring),
    ("index", Purpose::Index),
    ("sources", Purpose::Loaded),
    ("dictionaries", Purpose::Dictionaries),
    ("nulls", Purpose::NegativeEntries),
    ("gates", Purpose::Gates),
    ("eviction_history", Purpose::History),
    ("doctor", Purpose::Doctor),
    ("pending", Purpose::Pending),
    ("garbage", Purpose::Garbage),
    ("clients", Purpose::Clients),
];

pub(super) fn write(writer: &mut MetricWriter, server: &Server, counts: &Counts) -> fmt::Result {
    activity(writer, server)?;
    memory(writer, server)?;
    keys(writer, counts)?;
    sizing(writer, server)?;
    findings(writer, server)
}

#[rustfmt::skip]
fn activity(writer: &mut MetricWriter, server: &Server) -> fmt::Result {
    let vitals = server.vitals();
    let max_clients = server.settings().maxclients;
    let commands = vitals.commands.iter().map(|&(name, calls)| ([name], calls));
    let errors = vitals.errors.iter().map(|(code, &count)| ([code.as_str()], count));

    writer.each(Gauge, "build_info", "The version.", ["version"], [([env!("CARGO_PKG_VERSION")], true)])?;
    writer.one(Gauge, "uptime_seconds", "Time since the start.", vitals.uptime)?;
    writer.one(Gauge, "clients", "Connected clients.", vitals.clients)?;
    writer.one(Gauge, "clients_limit", "The setting maxclients.", max_clients)?;
    writer.one(Counter, "connections", "Connections accepted.", vitals.connections)?;
    writer.one(Counter, "connections_rejected", "Connections turned away.", vitals.rejected_connections)?;
    writer.one(Counter, "clients_evicted", "Clients closed for the size of their buffers.", vitals.evicted_clients)?;
    writer.one(Counter, "auth_failures", "Wrong passwords.", vitals.wrong_passwords)?;
    writer.one(Counter, "received_bytes", "Bytes from clients.", vitals.bytes_in)?;
    writer.one(Counter, "sent_bytes", "Bytes to clients.", vitals.bytes_out)?;
    writer.each(Counter, "commands", "Commands run.", ["command"], commands)?;
    writer.each(Counter, "errors", "Error replies.", ["code"], errors)?;
    writer.one(Counter, "snapshots", "Snapshots saved.", vitals.snapshots)?;
    writer.one(Gauge, "snapshot_failing", "Whether the last background save failed.", vitals.is_snapshot_failing)?;
    writer.one(Gauge, "snapshot_timestamp_seconds", "The last save, or else the start.", vitals.last_snapshot)?;
    writer.one(Gauge, "snapshot_unsaved_changes", "Writes since the last save.", vitals.unsaved_changes)
}

fn memory(writer: &mut MetricWriter, server: &Server) -> fmt::Result {
    let budget = server.budget();
    let held = PURPOSES.map(|(name, purpose)| ([name], budget.held(purpose)));
    writer.one(Gauge, "memory_used_bytes", "Memory that counts against the limit.", budget.used())?;
    writer.one(Gauge, "memory_peak_bytes", "The most that has been used.", budget.peak())?;
    writer.one(Gauge, "memory_limit_bytes", "The setting maxmemory, or 0.", budget.limit().unwrap_or(0))?;
    writer.each(Gauge, "memory_held_bytes", "Memory by what it is for.", ["purpose"], held)?;
    resident_bytes()
        .map_or(Ok(()), |bytes| writer.one(Gauge, "memory_resident_bytes", "The process's RSS.", bytes))
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib: u64 = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kib << 10)
}

fn keys(writer: &mut MetricWriter, counts: &Counts) -> fmt::Result {
    let Counts { keys: census, stats, .. } = counts;
    writer.one(Gauge, "keys", "Keys that belong to no source.", census.keys)?;
    writer.one(Gauge, "keys_with_ttl", "Those of them that will expire.", census.expiring)?;
    writer.one(Counter, "keyspace_hits", "Reads that found such a key.", census.hits)?;
    writer.one(Counter, "keyspace_misses", "Reads that did not.", stats.misses)?;
    writer.one(Counter, "expired_keys", "Keys reclaimed after their TTL.", stats.expired)?;
    writer.one(Counter, "evicted_keys", "Keys evicted for room.", stats.evicted)
}

fn sizing(writer: &mut MetricWriter, server: &Server) -> fmt::Result {
    let Some(curve) = server.doctor.sizing() else { return Ok(()) };
    let scales: Vec<_> = curve.points.iter().map(|point| point.scale.to_string()).collect();
    let points = || zip(&scales, &curve.points).map(|(scale, point)| ([scale.as_str()], point));
    let sizes = points().map(|(scale, point)| (scale, point.maxmemory));
    let queries = points().map(|(scale, point)| (scale, point.queries_a_second));
    writer.each(Gauge, "sizing_limit_bytes", "The memory limits that are simulated.", ["scale"], sizes)?;
    writer.each(
        Gauge,
        "sizing_query_rate",
        "Estimated database queries a second under each.",
        ["scale"],
        queries,
    )?;
    writer.one(Gauge, "sizing_sampled_ratio", "The share of keys that are sampled.", curve.sampled_share)
}

fn findings(writer: &mut MetricWriter, server: &Server) -> fmt::Result {
    // Each is there from the start, so that an alert has a zero to rise from.
    let mut counts = BTreeMap::from(FINDING_KINDS.map(|kind| ([kind], 0_u64)));
    for finding in server.doctor.findings() {
        *counts.entry([finding.kind]).or_default() += u64::from(finding.active);
    }
    writer.each(Gauge, "findings", "What the doctor finds wrong now.", ["kind"], counts)
}
