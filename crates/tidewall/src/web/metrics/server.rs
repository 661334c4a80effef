//! The metrics of the process, its clients, its memory and its snapshots.

use std::collections::BTreeMap;
use std::fmt;

use tidewall_server::Server;
use tidewall_store::Purpose;

use super::counts::Counts;
use super::sheet::Kind::{Counter, Gauge};
use super::sheet::Sheet;

const PURPOSES: [(&str, Purpose); 9] = [
    ("keys_without_ttl", Purpose::Lasting),
    ("keys_with_ttl", Purpose::Expiring),
    ("index", Purpose::Index),
    ("sources", Purpose::Loaded),
    ("nulls", Purpose::Notes),
    ("gates", Purpose::Gates),
    ("eviction_history", Purpose::History),
    ("pending", Purpose::Pending),
    ("clients", Purpose::Clients),
];

/// Each is there from the start, so that an alert has a zero to rise from.
const FINDING_KINDS: [&str; 9] = [
    "memory-spike",
    "slow-source",
    "absent-flood",
    "expiry-wave",
    "hot-key",
    "hidden-row",
    "stream-lag",
    "stream-lost",
    "breaker-open",
];

pub(super) fn write(sheet: &mut Sheet, server: &Server, counts: &Counts) -> fmt::Result {
    activity(sheet, server)?;
    memory(sheet, server)?;
    keys(sheet, counts)?;
    findings(sheet, server)
}

#[rustfmt::skip]
fn activity(sheet: &mut Sheet, server: &Server) -> fmt::Result {
    let (vitals, most_clients) = (server.vitals(), server.settings().maxclients);
    let commands = vitals.commands.iter().map(|&(name, calls)| ([name], calls));
    let errors = vitals.errors.iter().map(|(code, &count)| ([code.as_str()], count));

    sheet.each(Gauge, "build_info", "The version.", ["version"], [([env!("CARGO_PKG_VERSION")], true)])?;
    sheet.one(Gauge, "uptime_seconds", "Time since the start.", vitals.uptime)?;
    sheet.one(Gauge, "clients", "Connected clients.", vitals.clients)?;
    sheet.one(Gauge, "clients_limit", "The setting maxclients.", most_clients)?;
    sheet.one(Counter, "connections", "Connections accepted.", vitals.connections)?;
    sheet.one(Counter, "connections_rejected", "Connections turned away.", vitals.rejected_connections)?;
    sheet.one(Counter, "clients_evicted", "Clients closed for the size of their buffers.", vitals.evicted_clients)?;
    sheet.one(Counter, "auth_failures", "Wrong passwords.", vitals.wrong_passwords)?;
    sheet.one(Counter, "received_bytes", "Bytes from clients.", vitals.bytes_in)?;
    sheet.one(Counter, "sent_bytes", "Bytes to clients.", vitals.bytes_out)?;
    sheet.each(Counter, "commands", "Commands run.", ["command"], commands)?;
    sheet.each(Counter, "errors", "Error replies.", ["code"], errors)?;
    sheet.one(Counter, "snapshots", "Snapshots saved.", vitals.snapshots)?;
    sheet.one(Gauge, "snapshot_failing", "Whether the last background save failed.", vitals.is_snapshot_failing)?;
    sheet.one(Gauge, "snapshot_timestamp_seconds", "The last save, or else the start.", vitals.last_snapshot)?;
    sheet.one(Gauge, "snapshot_unsaved_changes", "Writes since the last save.", vitals.unsaved_changes)
}

fn memory(sheet: &mut Sheet, server: &Server) -> fmt::Result {
    let budget = server.budget();
    let held = PURPOSES.map(|(name, purpose)| ([name], budget.held(purpose)));
    sheet.one(Gauge, "memory_used_bytes", "Memory that counts against the limit.", budget.used())?;
    sheet.one(Gauge, "memory_peak_bytes", "The most that has been used.", budget.peak())?;
    sheet.one(Gauge, "memory_limit_bytes", "The setting maxmemory, or 0.", budget.limit().unwrap_or(0))?;
    sheet.each(Gauge, "memory_held_bytes", "Memory by what it is for.", ["purpose"], held)?;
    resident_bytes()
        .map_or(Ok(()), |bytes| sheet.one(Gauge, "memory_resident_bytes", "The process's RSS.", bytes))
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib: u64 = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kib << 10)
}

fn keys(sheet: &mut Sheet, counts: &Counts) -> fmt::Result {
    let Counts { keys: census, stats, .. } = counts;
    sheet.one(Gauge, "keys", "Keys that belong to no source.", census.keys)?;
    sheet.one(Gauge, "keys_with_ttl", "Those of them that will expire.", census.expiring)?;
    sheet.one(Counter, "keyspace_hits", "Reads that found such a key.", census.hits)?;
    sheet.one(Counter, "keyspace_misses", "Reads that did not.", stats.misses)?;
    sheet.one(Counter, "expired_keys", "Keys reclaimed after their TTL.", stats.expired)?;
    sheet.one(Counter, "evicted_keys", "Keys evicted for room.", stats.evicted)
}

fn findings(sheet: &mut Sheet, server: &Server) -> fmt::Result {
    let mut counts = BTreeMap::from(FINDING_KINDS.map(|kind| ([kind], 0_u64)));
    for finding in server.doctor.findings() {
        *counts.entry([finding.kind]).or_default() += u64::from(finding.active);
    }
    sheet.each(Gauge, "findings", "What the doctor finds wrong now.", ["kind"], counts)
}
