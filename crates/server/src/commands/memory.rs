//! MEMORY and OBJECT: what keys cost, and how they are used.

use tidewall_resp::parse_integer;
use tidewall_spec::Routing::{ByKeys, Local};
use tidewall_spec::{AFTER_SUBCOMMAND, ANY, READ};
use tidewall_store::{Budget, Entry, Kind, Locked, Policy, Purpose, Value};
use tidewall_types::hash::Hash;
use tidewall_types::list::List;
use tidewall_types::set::Set;
use tidewall_types::sorted_set::SortedSet;

use super::info::human;
use super::process::resident_bytes;
use crate::exec::call::{Call, integer};
use crate::exec::command::Handler::{Keyed, Parent, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::state::figures::{Figures, figures, ratio, reply_with_map};

pub(super) const COMMANDS: &[Command] =
    &[row("memory", -2, 0, Parent(MEMORY, None), Local, "Reports on memory.")];

pub(super) const OBJECT: &[Command] =
    &[row("object", -2, 0, Parent(OF_OBJECT, None), Local, "Reports on one key.")];

#[rustfmt::skip]
const MEMORY: &[Command] = &[
    row("memory|usage", -3, READ, Keyed(AFTER_SUBCOMMAND.needs(ANY), usage), ByKeys, "Gives the bytes that a key and its value take."),
    row("memory|stats", 2, 0, Plain(stats), Local, "Gives the bytes that are held for each purpose."),
    row("memory|doctor", 2, 0, Plain(doctor), Local, "Says in words how memory is used, and whether the doctor has findings."),
    row("memory|purge", 2, 0, Plain(purge), Local, "Has nothing to do: freed memory goes back to the system at once."),
    row("memory|malloc-stats", 2, 0, Plain(malloc_stats), Local, "Gives MEMORY STATS as text."),
];

#[rustfmt::skip]
const OF_OBJECT: &[Command] = &[
    row("object|encoding", 3, READ, Keyed(AFTER_SUBCOMMAND.needs(ANY), encoding), ByKeys, "Names the encoding that Redis would use."),
    row("object|freq", 3, READ, Keyed(AFTER_SUBCOMMAND.needs(ANY), freq), ByKeys, "Gives the LFU counter, or the adaptive use class."),
    row("object|idletime", 3, READ, Keyed(AFTER_SUBCOMMAND.needs(ANY), idletime), ByKeys, "Gives the seconds since the key was used."),
    row("object|refcount", 3, READ, Keyed(AFTER_SUBCOMMAND.needs(ANY), refcount), ByKeys, "Gives 1: keys share no values."),
];

pub(super) fn dataset_bytes(budget: &Budget) -> usize {
    [Purpose::Lasting, Purpose::Expiring, Purpose::Loaded].map(|purpose| budget.held(purpose)).iter().sum()
}

/// Replies with what `measure` says of the key's entry, or with nil.
fn reply_with(
    call: &mut Call,
    locked: &mut Locked,
    measure: impl FnOnce(Entry) -> Result<u64, Fail>,
) -> Done {
    match locked.peek(&call.keys[0]) {
        Some(entry) => call.out.integer(measure(entry)?),
        None => call.out.null(),
    }
    Ok(())
}

fn usage(call: &mut Call, locked: &mut Locked) -> Done {
    for option in call.args[3..].chunks(2) {
        match option {
            [name, samples] if name.eq_ignore_ascii_case(b"samples") && integer(samples)? >= 0 => {}
            _ => return Err(SYNTAX),
        }
    }
    reply_with(call, locked, |entry| Ok(entry.memory() as u64))
}

fn doctor(call: &mut Call) -> Done {
    let budget = call.server.budget();
    let limit = budget
        .limit()
        .map_or("there is no maxmemory".into(), |limit| format!("maxmemory is {}", human(limit)));
    // Findings name keys, which are not for every user to see.
    let findings = call.server.doctor.findings();
    let active: Vec<_> =
        findings.iter().filter(|finding| finding.active).map(|finding| finding.kind).collect();
    let verdict = match active[..] {
        [] => "The doctor finds nothing wrong.".into(),
        _ => format!(
            "The doctor has findings ({}). `tidewall doctor` gives their causes and remedies.",
            active.join(", ")
        ),
    };
    let report = format!(
        "{} are in use, and {limit}. Keys and values take {}, and clients {}. The peak was {}.\n{verdict}\n",
        human(budget.used()),
        human(dataset_bytes(budget)),
        human(budget.held(Purpose::Clients)),
        human(budget.peak()),
    );
    call.out.verbatim(&report);
    Ok(())
}

fn purge(call: &mut Call) -> Done {
    call.out.ok();
    Ok(())
}

fn malloc_stats(call: &mut Call) -> Done {
    let lines: Vec<_> = figures_of(call).iter().map(|(name, figure)| format!("{name}: {figure}\n")).collect();
    call.out.verbatim(&lines.concat());
    Ok(())
}

fn stats(call: &mut Call) -> Done {
    reply_with_map(figures_of(call), call.out);
    Ok(())
}

fn figures_of(call: &Call) -> Figures {
    let store = call.server.shield.store();
    let budget = call.server.budget();
    let databases = call.server.settings().databases;
    let locked = store.lock_all(call.now);
    // Listed under the locks, since a reload may give a space's id to another source.
    let spaces: Vec<_> = (0..databases).flat_map(|db| store.spaces_of(db)).collect();
    let keys = locked.census(&spaces).keys;
    drop(locked);
    let used = budget.used();
    let dataset = dataset_bytes(budget);
    let resident = resident_bytes();
    figures! {
        "peak.allocated" => budget.peak(),
        "total.allocated" => used,
        "startup.allocated" => 0_u64,
        "clients.normal" => budget.held(Purpose::Clients),
        "index.bytes" => budget.held(Purpose::Index),
        "sources.bytes" => budget.held(Purpose::Loaded),
        "nulls.bytes" => budget.held(Purpose::NegativeEntries),
        "gates.bytes" => budget.held(Purpose::Gates),
        "eviction-history.bytes" => budget.held(Purpose::History),
        "doctor.bytes" => budget.held(Purpose::Doctor),
        "dictionaries.bytes" => budget.held(Purpose::Dictionaries),
        "pending.bytes" => budget.held(Purpose::Pending),
        "garbage.bytes" => budget.held(Purpose::Garbage),
        "overhead.total" => used.saturating_sub(dataset),
        "keys.count" => keys,
        "keys.bytes-per-key" => used.checked_div(keys).unwrap_or(0),
        "dataset.bytes" => dataset,
        "dataset.percentage" => ratio(100 * dataset, used),
        "peak.percentage" => ratio(100 * used, budget.peak()),
        "fragmentation" => ratio(resident, used),
        "fragmentation.bytes" => resident.saturating_sub(used),
    }
}

fn encoding(call: &mut Call, locked: &mut Locked) -> Done {
    let Some(entry) = locked.peek(&call.keys[0]) else {
        call.out.null();
        return Ok(());
    };
    call.out.bulk(match entry.value() {
        Value::Text(text) if text.len() <= 20 && text.with(parse_integer).is_some() => "int",
        Value::Text(text) if text.len() <= 44 => "embstr",
        Value::Text(_) | Value::Filter(_) => "raw",
        Value::Collection(Kind::Hash) => entry.with_view::<Hash, _>(|hash| hash.encoding())?,
        Value::Collection(Kind::List) => entry.view::<List>()?.encoding(),
        Value::Collection(Kind::Set) => entry.view::<Set>()?.encoding(),
        Value::Collection(Kind::SortedSet) => entry.view::<SortedSet>()?.encoding(),
        Value::Collection(Kind::Stream) => "stream",
    });
    Ok(())
}

fn untracked(what: &str) -> Fail {
    Fail::new(format!(
        "ERR An LFU maxmemory policy {what} not tracked. Please note that when switching between policies at \
         runtime LRU and LFU data will take some time to adjust."
    ))
}

fn freq(call: &mut Call, locked: &mut Locked) -> Done {
    let tuning = locked.tuning(&call.keys[0]);
    let now = call.now;
    reply_with(call, locked, |entry| {
        match tuning.policy.is_lfu() || tuning.policy == Policy::AllKeysAdaptive {
            true => Ok(entry.usage().frequency(now, &tuning).into()),
            false => Err(untracked("is not selected, access frequency")),
        }
    })
}

fn idletime(call: &mut Call, locked: &mut Locked) -> Done {
    let tuning = locked.tuning(&call.keys[0]);
    let now = call.now;
    reply_with(call, locked, |entry| match tuning.policy.is_lfu() {
        false => Ok(entry.usage().idle(now) / 1000),
        true => Err(untracked("is selected, idle time")),
    })
}

fn refcount(call: &mut Call, locked: &mut Locked) -> Done {
    reply_with(call, locked, |_| Ok(1))
}
