//! LATENCY: how long each command takes, and the worst of each second that had one above
//! `latency-monitor-threshold`.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, NO_SCRIPT};

use super::command;
use crate::exec::call::Call;
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, quoted};

#[rustfmt::skip]
pub(super) const SUBCOMMANDS: &[Command] = &[
    row("latency|latest", 2, ADMIN | NO_SCRIPT, Plain(latest), Local, "Gives each event's latest and worst spike."),
    row("latency|history", 3, ADMIN | NO_SCRIPT, Plain(history), Local, "Gives an event's spikes."),
    row("latency|reset", -2, ADMIN | NO_SCRIPT, Plain(reset), Local, "Forgets the named events, or all."),
    row("latency|doctor", 2, ADMIN | NO_SCRIPT, Plain(doctor), Local, "Sums up the spikes in words."),
    row("latency|graph", 3, ADMIN | NO_SCRIPT, Plain(graph), Local, "Draws an event's spikes."),
    row("latency|histogram", -2, ADMIN | NO_SCRIPT, Plain(histogram), Local, "Counts the calls of commands by the time that they took."),
];

/// The width of the longest bar in a graph.
const BAR_WIDTH: u64 = 50;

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

fn graph(call: &mut Call) -> Done {
    let events = call.server.diagnostics.latency.events.lock();
    let Some((name, event)) = events.iter().find(|(name, _)| name.as_bytes() == call.args[2]) else {
        return Err(Fail::new(format!("ERR No samples available for event '{}'", quoted(call.args[2]))));
    };
    let times = || event.spikes.iter().map(|&[_, millis]| millis);
    let high = times().max().unwrap_or(1);
    let low = times().min().unwrap_or(1);
    let mut text = format!("{name} - high {high} ms, low {low} ms (all time high {} ms)\n", event.worst);
    for &[second, millis] in &event.spikes {
        let age = (call.now / 1000).saturating_sub(second);
        let bar = "#".repeat((millis * BAR_WIDTH).div_ceil(high) as usize);
        let _ = writeln!(text, "{age:>7} s ago {millis:>7} ms {bar}");
    }
    call.out.verbatim(&text);
    Ok(())
}

fn histogram(call: &mut Call) -> Done {
    let mut rows: Vec<_> =
        command::named(call)?.into_iter().flatten().flat_map(Command::with_subcommands).collect();
    rows.sort_by_key(|row| row.index);
    rows.dedup_by_key(|row| row.index);
    let tally = &call.server.diagnostics.tally;
    let timed: Vec<_> = rows.iter().filter_map(|row| Some((row.name, tally.histogram(row)?))).collect();
    let out = &mut *call.out;
    out.map(timed.len());
    for (name, histogram) in timed {
        let steps = histogram.by_powers_of_two();
        out.bulk(name);
        out.map(2);
        out.bulk("calls");
        out.integer(histogram.calls());
        out.bulk("histogram_usec");
        out.map(steps.len());
        for (micros, calls) in steps {
            out.integer(micros);
            out.integer(calls);
        }
    }
    Ok(())
}

/// The lines of INFO latencystats.
pub(super) fn percentiles(call: &Call, text: &mut String) {
    let percents = call.server.settings().latency_percentiles();
    if percents.is_empty() || !call.server.diagnostics.keeps_histograms() {
        return;
    }
    for spec in call.server.catalogue.all() {
        let Some(histogram) = call.server.diagnostics.tally.histogram(spec) else { continue };
        let pair =
            |&percent: &f64| format!("p{percent}={:.3}", histogram.percentile(percent).as_secs_f64() * 1e6);
        let pairs: Vec<_> = percents.iter().map(pair).collect();
        let _ = write!(text, "latency_percentiles_usec_{}:{}\r\n", spec.name, pairs.join(","));
    }
}
