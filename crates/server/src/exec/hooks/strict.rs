//! A read of a strict source waits for a barrier that began after it arrived.
//!
//! A barrier covers all the input that had come when it was asked for, so a pipeline's reads share one. The source
//! itself remembers a barrier that failed, and fails its reads.

use std::sync::Arc;

use tidewall_shield::internal::Barrier;
use tidewall_shield::{Consistency, Source};
use tidewall_spec::{BLOCKS, RUNS_TRANSACTION, Routing, UNQUEUED, W};

use crate::exec::call::Call;
use crate::exec::command::Command;
use crate::exec::fail::{Done, Fail};
use crate::exec::wait::Wait;

const UNDECLARED: Fail =
    Fail::fixed("ERR a script can read a strict source only if it declares a key of that source");

/// The barriers that a connection has asked for.
#[derive(Default)]
pub(crate) struct PassedBarriers {
    barriers: Vec<Arc<Barrier>>,
    /// The bytes of input that had come before the first of them.
    covered: u64,
}

impl PassedBarriers {
    /// Call it before each request, with the bytes of input up to its end.
    #[inline]
    pub(crate) fn on_request(&mut self, end: u64) {
        if end > self.covered {
            self.barriers.clear();
        }
    }

    /// `received` bytes of input have come. The connection must run nothing until these have been passed.
    pub(crate) fn add(&mut self, barriers: Vec<Arc<Barrier>>, received: u64) {
        if self.barriers.is_empty() {
            self.covered = received;
        }
        self.barriers.extend(barriers);
    }
}

fn includes(barriers: &[Arc<Barrier>], wanted: &Arc<Barrier>) -> bool {
    barriers.iter().any(|barrier| Arc::ptr_eq(barrier, wanted))
}

pub(super) fn check(call: &mut Call) -> Done {
    let is_atomic = call.connection.is_atomic();
    if call.connection.transaction.is_open() && !call.command.has(UNQUEUED) {
        return Ok(());
    }
    if call.command.has(BLOCKS) {
        // What wakes it may follow a commit, which the reads behind it must then show.
        if !is_atomic {
            call.connection.barriers.barriers.clear();
        }
        return Ok(());
    }
    let mut needed = Vec::new();
    for source in call.route_table.strict_sources() {
        // The shared tier may be lost during a transaction, which can no longer wait.
        let is_too_late = is_atomic && source.options().consistency != Consistency::Strict;
        if let Some(barrier) = source.strict_barrier()
            && !is_too_late
            && !includes(&call.connection.barriers.barriers, barrier)
            && !includes(&needed, barrier)
            && reads(call, source)
        {
            needed.push(Arc::clone(barrier));
        }
    }
    if needed.is_empty() {
        Ok(())
    } else if is_atomic {
        Err(UNDECLARED)
    } else {
        Err(Wait::Barriers(needed).into())
    }
}

fn reads(call: &Call, source: &Source) -> bool {
    if call.command.has(RUNS_TRANSACTION) {
        // In whichever database, since a barrier too many does no harm.
        return call.connection.transaction.queued().iter().any(|queued| {
            let args = queued.args();
            let mut keys = queued.command.key_rights(&args);
            lists_keys(queued.command)
                || queued.command.unnamed_keys_option(&args).is_some()
                || keys.any(|(position, rights)| rights != W && source.pattern().matches(args[position]))
        });
    }
    // A script cannot wait, and a list shows only what is resident.
    let lists = lists_keys(call.command) && !call.connection.is_atomic();
    if lists || call.command.unnamed_keys_option(call.args).is_some() {
        return source.options().db == call.connection.db;
    }
    let is_its_key = |index| call.source(index).is_some_and(|routed| std::ptr::eq(routed, source));
    let mut keys = call.command.key_rights(call.args).zip(0..call.keys.len());
    keys.any(|((_, rights), index)| rights != W && is_its_key(index))
}

fn lists_keys(command: &Command) -> bool {
    matches!(command.routing, Routing::CountKeys | Routing::ListKeys | Routing::ScanKeys | Routing::RandomKey)
}
