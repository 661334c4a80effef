//! Errors that are no source's: refused writes, requests and connections, and a lost shared Redis.

use tidewall_store::Policy;

use super::{ERROR_POINTS, Symptom, last, total, within};
use crate::format::{bytes, counted};
use crate::history::{Current, Point};
use crate::report::Subject;

const SHARED_DOWN: &str = "BACKENDDOWN";
/// Other OOM errors are about one client's requests or replies.
const MEMORY_IS_FULL: &str = "OOM command not allowed when";
const DOWN_POINTS: usize = 3;
/// The link gets longer to connect for the first time.
const UNCONNECTED_POINTS: usize = 10;

/// For a code that the latest point has.
pub(super) fn requests(points: &[Point], current: &Current, code: &'static str) -> Option<Symptom> {
    let cause = current.last_errors.get(code).filter(|_| code != SHARED_DOWN)?;
    let is_full = cause.starts_with(MEMORY_IS_FULL);
    let is_write = is_full || matches!(code, "MISCONF" | "READONLY" | "NOREPLICAS");
    let (kind, noun) = if is_write { ("refused-writes", "write") } else { ("refused-requests", "request") };
    let points = last(points, ERROR_POINTS);
    let count = total(points, |point| point.errors_of(code));
    let mut evidence = vec![format!(
        "Clients sent {} in that time.",
        counted(total(points, |point| point.commands), "command")
    )];
    let memory = points.last()?.memory;
    if let Some(limit) = memory.limit.filter(|_| code == "OOM") {
        evidence.push(format!(
            "This server's memory is at {} of {}, and keys with no TTL hold {}.",
            bytes(memory.used as f32),
            bytes(limit as f32),
            bytes(memory.without_ttl as f32)
        ));
    }
    let remedy = match code {
        "OOM" if !is_full => "Send smaller requests and read large values in parts, or raise `maxmemory`.",
        _ if current.shared.is_some() => {
            "Look at the shared Redis, which runs the commands that no source answers."
        }
        "OOM" => remedy_for_full_memory(current.policy),
        "MISCONF" => "Mend what keeps the snapshot from being saved, which the log gives, and send BGSAVE.",
        "BUSY" => "Find the script with SLOWLOG GET, and give its loops a bound.",
        _ => "Find the script that returns this error, with MONITOR.",
    };
    Some(Symptom {
        kind,
        subject: Subject { code: Some(code), ..Subject::default() },
        severity: count,
        message: format!("{} got {code} {}.", counted(count, noun), within(points)),
        cause: Some(cause.clone()),
        evidence,
        remedy: remedy.into(),
        ..Symptom::default()
    })
}

fn remedy_for_full_memory(policy: Policy) -> &'static str {
    match policy {
        Policy::NoEviction => {
            "Raise `maxmemory`, or delete keys. If any key may be lost, set `maxmemory-policy` to `allkeys-lru`."
        }
        _ if policy.evicts_any_key() => {
            "Raise `maxmemory`, or write smaller values. Evicting keys does not make room for these."
        }
        _ => "Raise `maxmemory`, or give more keys a TTL. The present `maxmemory-policy` evicts no others.",
    }
}

pub(super) fn connections(points: &[Point], current: &Current) -> Option<Symptom> {
    let latest = points.last().filter(|point| point.rejections > 0.0)?;
    let points = last(points, ERROR_POINTS);
    let count = total(points, |point| point.rejections);
    let remedy = if current.last_rejection.starts_with("DENIED") {
        "If these clients are yours, set `requirepass`. If not, close the port to them."
    } else {
        "Look in CLIENT LIST for connections that are left open or hold large buffers, or raise `maxclients`."
    };
    Some(Symptom {
        kind: "refused-clients",
        severity: count,
        message: format!("The server turned away {} {}.", counted(count, "connection"), within(points)),
        cause: Some(current.last_rejection.clone()),
        evidence: vec![format!("Connected clients hold {}.", bytes(latest.memory.clients as f32))],
        remedy: remedy.into(),
        ..Symptom::default()
    })
}

/// One shard of a cluster may be down while the link is up, which only clients' errors show.
pub(super) fn shared_down(points: &[Point], current: &Current) -> Option<Symptom> {
    let link = current.shared.as_ref()?;
    let down_points = points.iter().rev().take_while(|point| point.is_shared_down).count();
    let is_down = down_points >= if link.was_lost { DOWN_POINTS } else { UNCONNECTED_POINTS };
    let cause = current.last_errors.get(SHARED_DOWN).or(link.down.as_ref().filter(|_| is_down))?;
    let points = last(points, ERROR_POINTS);
    let count = total(points, |point| point.errors_of(SHARED_DOWN));
    let mut evidence = vec!["Commands that it has to run fail, and nodes do not share their loads.".into()];
    if count > 0.0 {
        evidence.push(format!("{} got {SHARED_DOWN} {}.", counted(count, "request"), within(points)));
    }
    if link.unsent_keys > 0 {
        evidence.push(format!(
            "Other nodes are yet to hear of {}.",
            counted(link.unsent_keys as f32, "invalidation")
        ));
    }
    Some(Symptom {
        kind: "shared-down",
        severity: count,
        message: "The shared Redis is not available.".into(),
        cause: Some(cause.clone()),
        evidence,
        remedy: "Mend the cause; `tidewall check` tries the shared Redis. The node reconnects by itself."
            .into(),
        ..Symptom::default()
    })
}
