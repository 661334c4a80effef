//! LATENCY: the worst command of each second that had one above `latency-monitor-threshold`.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, NO_SCRIPT};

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

fn latest(call: &mut Call) -> Done {
    let events = call.server.diagnostics.latency.events.lock();
    call.out.array(events.len());
    for (name, event) in &*events {
        call.out.array(4);
        call.out.bulk(name);
        for &number in event.spikes.back().into_iter().flatten().chain([&event.worst]) {
            call.out.integer(number);
        }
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
        for &number in spike.iter() {
            call.out.integer(number);
        }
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
