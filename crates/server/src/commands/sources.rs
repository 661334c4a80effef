//! TW.*: inspecting, invalidating and warming sources, and waiting for their changes.

use std::time::Duration;

use tidewall_shield::internal::Route;
use tidewall_shield::{
    FlushCause, GateState, KeyState, LeaseSource, Origin, Pattern, Source, SourceStatus, StreamStatus,
    TracedTable, Tracing,
};
use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, FAST, NO_MULTI, NO_SCRIPT, NODE_ONLY, ONE, R, READ, Routing, WRITE};

use crate::exec::call::Call;
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, quoted};
use crate::exec::wait::Wait;
use crate::state::figures::{Figure, Figures, figures, reply_with_map};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("tw.sources", 1, READ | NODE_ONLY, Plain(sources), Local, "Lists the sources, with their state and counters."),
    row("tw.explain", 2, READ | FAST | NODE_ONLY, Plain(explain), Routing::Explain, "Says what is known of a key, and loads nothing.").about(ONE.needs(R)),
    row("tw.invalidate", 2, WRITE | FAST | NODE_ONLY, Plain(invalidate), Routing::Invalidate, "Drops all that is known of a source."),
    row("tw.warm", 2, ADMIN | NODE_ONLY, Plain(warm), Local, "Warms a source again, in the background."),
    row("tw.sync", -1, READ | NO_MULTI | NO_SCRIPT | NODE_ONLY, Plain(sync), Local, "Waits until reads show all that the database has committed."),
];

pub(super) fn origin_figures(origin: &Origin) -> Figures {
    let status = origin.status();
    figures! {
        "breaker" => breaker_state(status.breaker_open),
        "running" => status.running,
        "limit" => status.limit,
        "queued" => status.queued,
        "queries" => status.queries,
        "failures" => status.failures,
    }
}

fn breaker_state(is_open: bool) -> &'static str {
    if is_open { "open" } else { "closed" }
}

/// What every source has.
fn key_figures(status: &SourceStatus) -> Figures {
    let reads = &status.reads;
    let [first_read, expired, evicted, invalidated] = reads.misses.by_cause;
    figures! {
        "keys" => status.keys,
        "stale_copies" => status.stale_copies,
        "nulls" => status.nulls,
        "loading" => status.loading,
        "memory" => status.memory,
        "hit" => reads.hit,
        "stale" => reads.stale,
        "null" => reads.null,
        "gated" => reads.gated,
        "loaded" => reads.loaded,
        "joined" => reads.joined,
        "shed" => reads.shed,
        "failed" => reads.failed,
        "missed_first_read" => first_read,
        "missed_expired" => expired,
        "missed_evicted" => evicted,
        "missed_invalidated" => invalidated,
        "missed_estimated" => reads.misses.estimated,
    }
}

pub(super) fn lease_source_figures(source: &LeaseSource) -> Figures {
    let mut figures = figures! { "lease_ms" => millis(Some(source.options().lease)), "state" => "ready" };
    figures.extend(key_figures(&source.status()));
    figures
}

pub(super) fn source_figures(source: &Source, status: &SourceStatus) -> Figures {
    let gate = status.gate.as_ref();
    let stream = status.stream.as_ref();
    let gate_state = match gate.map(|gate| gate.state) {
        None => "off",
        Some(GateState::Built) => "built",
        Some(GateState::TooLarge) => "too-large",
        Some(GateState::Unlistable) => "unlistable",
        Some(_) => "building",
    };
    let stream_state =
        stream.map_or("off", |stream| if stream.down.is_some() { "down" } else { "following" });
    let state = match (stream_state, gate_state) {
        ("down", _) => "unfollowed",
        (_, "building") => "building",
        _ if status.warm.running => "warming",
        _ => "ready",
    };
    let mut figures = figures! { "origin" => source.origin().name(), "state" => state };
    figures.extend(key_figures(status));
    figures.extend(figures! {
        "gate" => gate_state,
        "gate_keys" => gate.map_or(0, |gate| gate.keys),
        "gate_memory" => gate.map_or(0, |gate| gate.memory),
        "gate_builds" => gate.map_or(0, |gate| gate.builds),
        "gate_hidden_rows" => gate.map_or(0, |gate| gate.hidden_rows),
        "warm_listed" => status.warm.listed,
        "warm_loaded" => status.warm.loaded,
        "audited" => status.audited,
        "audit_stale" => status.audit_stale,
        "stream" => stream_state,
        "source_breaker" => breaker_state(status.breaker_open),
    });
    if let Some(stream) = stream {
        figures.extend(figures! {
            "stream_lag_ms" => millis(stream.lag),
            "stream_keys_changed" => stream.keys_changed,
            "stream_groups_changed" => stream.groups_changed,
            "stream_lookups" => stream.lookups,
            "stream_failed_lookups" => stream.failed_lookups,
            "stream_flushes" => stream.flushes,
            "stream_losses" => stream.losses,
        });
    }
    figures
}

/// Free text, maps and lists, which have no place in a line of INFO.
fn stream_details(stream: StreamStatus) -> Figures {
    let counts =
        FlushCause::ALL.iter().map(|&cause| (cause.name(), stream.flushes_by_cause.of(cause).into()));
    figures! {
        "stream_down_because" => stream.down,
        "stream_flushes_by_cause" => Figure::Map(counts.collect()),
        "stream_last_flush_cause" => stream.last_flush.as_ref().map(|flush| flush.cause.name()),
        "stream_last_flush_table" => stream.last_flush.and_then(|flush| flush.table),
        "tables" => Figure::List(stream.tables.into_iter().map(table_figure).collect()),
    }
}

fn table_figure(traced: TracedTable) -> Figure {
    let mut figures = figures! { "table" => traced.table, "traced_by" => traced.tracing.name() };
    if let Tracing::WholeSource { reason, mend } = traced.tracing {
        figures.extend(figures! { "reason" => reason, "mend" => mend });
    }
    Figure::Map(figures)
}

fn millis(time: Option<Duration>) -> Option<u64> {
    time.map(|time| time.as_millis() as u64)
}

fn sources(call: &mut Call) -> Done {
    let sources = call.server.shield.sources();
    let lease_sources = call.server.shield.lease_sources();
    let named = |name: &str, key: &Pattern, db: usize| figures! { "name" => name, "key" => key.to_string(), "db" => db };
    call.out.array(sources.len() + lease_sources.len());
    for source in sources {
        let mut figures = named(source.name(), source.pattern(), source.options().db);
        let status = source.status();
        figures.extend(source_figures(&source, &status));
        figures.extend(figures! {
            "batch_limit" => status.batch_limit,
            "unbatched_because" => status.unbatched_because,
        });
        figures.extend(status.stream.into_iter().flat_map(stream_details));
        let origin = source.origin().status();
        figures.extend(figures! {
            "breaker" => breaker_state(status.breaker_open || origin.breaker_open),
            "origin_breaker" => breaker_state(origin.breaker_open),
            "limit" => origin.limit,
        });
        reply_with_map(figures, call.out);
    }
    for source in lease_sources {
        let mut figures = named(source.name(), source.pattern(), source.options().db);
        figures.extend(lease_source_figures(&source));
        reply_with_map(figures, call.out);
    }
    Ok(())
}

fn explain(call: &mut Call) -> Done {
    let shield = &call.server.shield;
    let key = call.args[1];
    let Some(route) = call.route_table.route(call.connection.db, key) else {
        let key = shield.store().key(call.connection.space, key);
        let deadline = shield.store().lock(&[key], call.now).peek(&key).map(|entry| entry.deadline());
        let figures = figures! {
            "source" => None::<&str>,
            "state" => if deadline.is_some() { "fresh" } else { "absent" },
            "expires_in_ms" => deadline.flatten().map(|deadline| deadline - call.now),
        };
        reply_with_map(figures, call.out);
        return Ok(());
    };
    let known = match route {
        Route::Origin(source) => source.explain(key),
        Route::Lease(source) => source.explain(key),
    };
    let state = match known.state {
        KeyState::Fresh => "fresh",
        KeyState::Stale => "stale",
        KeyState::Null => "null",
        KeyState::Loading => "loading",
        KeyState::Gated => "gated",
        _ => "absent",
    };
    let figures = figures! {
        "source" => route.name(),
        "state" => state,
        "age_ms" => millis(known.age),
        "expires_in_ms" => millis(known.expires_in),
        "stale_for_ms" => millis(known.stale_for),
        "loading" => known.loading,
        "failure" => known.failure,
    };
    reply_with_map(figures, call.out);
    Ok(())
}

fn unknown_source(name: &str) -> Fail {
    Fail::new(format!("ERR no source is named '{}'; TW.SOURCES lists them", quoted(name.as_bytes())))
}

fn invalidate(call: &mut Call) -> Done {
    let name = String::from_utf8_lossy(call.args[1]);
    if !call.server.shield.invalidate_source(&name) {
        return Err(unknown_source(&name));
    }
    call.note_source_change(None);
    call.out.ok();
    Ok(())
}

fn warm(call: &mut Call) -> Done {
    let shield = &call.server.shield;
    let name = String::from_utf8_lossy(call.args[1]);
    let is_leased = shield.lease_sources().iter().any(|source| source.name() == name);
    if is_leased || !shield.source(&name).ok_or_else(|| unknown_source(&name))?.warm() {
        let needs = "it needs a table, keys-query or warm query";
        return Err(Fail::new(format!("ERR source '{name}' cannot list its keys; {needs}")));
    }
    call.out.ok();
    Ok(())
}

fn sync(call: &mut Call) -> Done {
    match call.args {
        [_] => Err(Wait::Sync(None).into()),
        [_, origin] => Err(Wait::Sync(Some(quoted(origin).to_string())).into()),
        _ => Err(Fail::arity(call.command.name)),
    }
}
