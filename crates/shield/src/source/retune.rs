//! Giving a running source the options of a reload, while it keeps its entries, its feed and its place in a fleet.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_store::{Entry, Locked};
use tokio::sync::Notify;

use super::Source;
use super::settle::Settling;
use crate::api::{GateOptions, SourceOptions};
use crate::gate::Gate;
use crate::runtime::{CENTURY, jittered, millis};

/// Each is notified when its task must begin anew, with the options as they are then.
#[derive(Default)]
pub(super) struct Restarts {
    pub gate: Notify,
    pub audit: Notify,
    pub refresh: Notify,
}

/// How long stale copies stay.
pub(crate) fn grace_of(options: &SourceOptions) -> Duration {
    options.stale_while_revalidate.max(options.stale_if_error).min(CENTURY)
}

/// Runs `task`, which may end at once if it has nothing to do, and runs it anew at each `restart`.
pub(super) async fn restartable<F: Future<Output = ()>>(restart: &Notify, task: impl Fn() -> F) {
    loop {
        let running = async {
            task().await;
            pending().await
        };
        tokio::select! {
            biased;
            () = restart.notified() => {}
            () = running => {}
        }
    }
}

/// It waits for the store, and makes a pass over the entries if their lives get shorter.
pub(super) fn apply(source: &Source, new: SourceOptions) {
    follow_settle(source);
    let old = source.options.load_full();
    if *old == new {
        return;
    }
    // Held throughout, so that no entry is stored by the old options after the pass.
    let mut locked = source.space.lock_all();
    if let Some(member) = &source.member {
        member.retune(&new);
    }
    source.options.store(Arc::new(new.clone()));
    source.refreshes_ahead.store(new.refresh_ahead, Relaxed);
    limit_lives(source, &mut locked, &old, &new);
    drop(locked);

    if old.gate != new.gate {
        replace_gate(source, new.gate.clone());
    }
    if old.audit != new.audit {
        source.audit.set_rate(new.audit);
        source.restarts.audit.notify_one();
    }
    if old.refresh_every != new.refresh_every {
        source.restarts.refresh.notify_one();
    }
    if new.warm && !old.warm {
        source.warm();
    }
}

fn limit_lives(source: &Source, locked: &mut Locked, old: &SourceOptions, new: &SourceOptions) {
    let shorter_ttl = new.ttl.filter(|&ttl| old.ttl.is_none_or(|old| ttl < old));
    // A copy from the shared tier was loaded some time before it was stored here.
    let oldest_copy = source.member.as_ref().map_or(0, |member| member.oldest_copy.load(Relaxed));
    let loaded_no_sooner_than = |entry: Entry| {
        let stored_at = entry.stored_at().unwrap_or(0);
        let by_deadline =
            entry.deadline().zip(old.ttl).map_or(0, |(end, ttl)| end.saturating_sub(millis(ttl)));
        by_deadline.clamp(stored_at.saturating_sub(oldest_copy), stored_at)
    };
    for space in source.stream.spaces() {
        locked.set_grace(space, grace_of(new));
        if let Some(ttl) = shorter_ttl {
            locked.cap_values(space, |entry| {
                let loaded_at = loaded_no_sooner_than(entry);
                jittered(loaded_at, loaded_at + millis(ttl), new.jitter)
            });
        }
    }
    if new.null_ttl < old.null_ttl {
        let cut = millis(old.null_ttl - new.null_ttl);
        locked
            .cap_negative_entries(source.space(), |entry| entry.deadline().unwrap_or(0).saturating_sub(cut));
    }
}

/// The new gate stands open until it is built.
pub(super) fn replace_gate(source: &Source, options: Option<GateOptions>) {
    let gate = options.map(|options| Arc::new(Gate::new(options, source.space.budget())));
    source.gate.store(gate.clone());
    if let Some(gate) = gate {
        // The feed may set other groupings at this moment, and its call must not be overwritten.
        let mut given = None;
        while given != source.stream.membership.groupings() {
            given = source.stream.membership.groupings();
            gate.set_groupings(given.clone());
        }
    }
    source.restarts.gate.notify_one();
}

/// Under a new `settle`, any key may have changed just now.
fn follow_settle(source: &Source) {
    let settle = source.lane.limits().settle;
    if source.settling.load().as_ref().map_or(0, |settling| settling.period) != millis(settle) {
        let settling = Settling::new(settle, source.space.budget());
        if let Some(settling) = &settling {
            settling.mark_all(source.space.now());
        }
        source.settling.store(settling.map(Arc::new));
    }
}
