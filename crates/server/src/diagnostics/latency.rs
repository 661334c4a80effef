//! LATENCY: the worst command of each second that had one above `latency-monitor-threshold`.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_settings::Settings;
use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, FAST, NO_SCRIPT};

use crate::exec::call::Call;
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::fail::Done;

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    row("latency|latest", 2, ADMIN | NO_SCRIPT, Plain(latest), Local, "Gives each event's latest and worst spike."),
    row("latency|history", 3, ADMIN | NO_SCRIPT, Plain(history), Local, "Gives an event's spikes."),
    row("latency|reset", -2, ADMIN | NO_SCRIPT, Plain(reset), Local, "Forgets the named events, or all."),
    row("latency|doctor", 2, ADMIN | NO_SCRIPT, Plain(doctor), Local, "Sums up the spikes in words."),
];

const MOST_SPIKES: usize = 160;

#[derive(Default)]
pub(super) struct Latency {
    /// In milliseconds; 0 is off.
    threshold: AtomicU64,
    events: Mutex<BTreeMap<&'static str, Event>>,
}

#[derive(Default)]
struct Event {
    /// A Unix second and milliseconds, oldest first.
    spikes: VecDeque<[u64; 2]>,
    worst: u64,
}

impl Latency {
    pub(super) fn configure(&self, settings: &Settings) {
        self.threshold.store(settings.latency_monitor_threshold, Relaxed);
    }

    pub(super) fn note(&self, call: &Call, took: Duration) {
        let second = call.now / 1000;
        let millis = took.as_millis() as u64;
        if !(1..=millis).contains(&self.threshold.load(Relaxed)) {
            return;
        }
        let mut events = self.events.lock();
        let event =
            events.entry(if call.command.has(FAST) { "fast-command" } else { "command" }).or_default();
        let same_second = event.spikes.pop_back_if(|[at, _]| *at == second);
        event.spikes.push_back([second, millis.max(same_second.map_or(0, |[_, millis]| millis))]);
        event.spikes.drain(..event.spikes.len().saturating_sub(MOST_SPIKES));
        event.worst = event.worst.max(millis);
    }
}

fn latest(call: &mut Call) -> Done {
    let events = call.server.diagnostics.latency.events.lock();
    call.out.array(events.len());
    for (name, event) in &*events {
        call.out.array(4);
        call.out.bulk(name);
        event
            .spikes
            .back()
            .into_iter()
            .flatten()
            .chain([&event.worst])
            .for_each(|&number| call.out.integer(number));
    }
    Ok(())
}

fn history(call: &mut Call) -> Done {
    let events = call.server.diagnostics.latency.events.lock();
    let named = events.iter().filter(|(name, _)| name.as_bytes() == call.args[2]);
    let spikes: Vec<_> = named.flat_map(|(_, event)| &event.spikes).collect();
    call.out.array(spikes.len());
    for spike in spikes {
        call.out.array(2);
        spike.iter().for_each(|&number| call.out.integer(number));
    }
    Ok(())
}

fn reset(call: &mut Call) -> Done {
    let mut events = call.server.diagnostics.latency.events.lock();
    let names = &call.args[2..];
    let before = events.len();
    events.retain(|name, _| !names.is_empty() && !names.contains(&name.as_bytes()));
    call.out.integer(before - events.len());
    Ok(())
}

fn doctor(call: &mut Call) -> Done {
    let latency = &call.server.diagnostics.latency;
    let mut report = match latency.threshold.load(Relaxed) {
        0 => {
            "The latency monitor is off. CONFIG SET latency-monitor-threshold to a number of milliseconds.\n"
                .into()
        }
        threshold => {
            format!("Commands that take {threshold} ms or more are recorded. SLOWLOG GET names them.\n")
        }
    };
    for (name, event) in &*latency.events.lock() {
        let _ = writeln!(
            report,
            "{name}: spikes in {} different seconds, the worst of {} ms.",
            event.spikes.len(),
            event.worst
        );
    }
    call.out.verbatim(&report);
    Ok(())
}
