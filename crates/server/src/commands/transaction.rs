//! MULTI, EXEC and WATCH.

use tidewall_spec::Routing::Local;
use tidewall_spec::{
    ALL, ANY, BEGINS_TRANSACTION, FAST, Flags, NO_SCRIPT, RUNS_TRANSACTION, Routing, UNQUEUED, WHILE_BUSY,
};
use tidewall_store::{Locked, OutOfMemory};

use crate::exec::atomic::atomically;
use crate::exec::call::Call;
use crate::exec::command::Handler::{Keyed, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, OUT_OF_MEMORY};
use crate::exec::transaction::Transaction;

const CONTROL: Flags = UNQUEUED | NO_SCRIPT;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("multi", 1, CONTROL | FAST | WHILE_BUSY | BEGINS_TRANSACTION, Plain(multi), Local, "Begins a transaction."),
    row("exec", 1, CONTROL | RUNS_TRANSACTION, Plain(exec), Routing::Exec, "Runs the transaction, unless a watched key has changed."),
    row("discard", 1, CONTROL | FAST | WHILE_BUSY, Plain(discard), Local, "Drops the transaction."),
    row("watch", -2, CONTROL | FAST | WHILE_BUSY, Keyed(ALL.needs(ANY), watch), Routing::Watch, "Makes the next transaction depend on keys not changing."),
    row("unwatch", 1, NO_SCRIPT | FAST | WHILE_BUSY, Plain(unwatch), Local, "Forgets the watched keys."),
];

fn multi(call: &mut Call) -> Done {
    if call.connection.transaction.is_open() {
        return Err(Fail::fixed("ERR MULTI calls can not be nested"));
    }
    Transaction::open(call);
    call.out.ok();
    Ok(())
}

fn exec(call: &mut Call) -> Done {
    let transaction = &call.connection.transaction;
    if !transaction.is_open() {
        return Err(Fail::fixed("ERR EXEC without MULTI"));
    }
    if transaction.has_errors() {
        Transaction::take(call);
        return Err(Fail::fixed("EXECABORT Transaction discarded because of previous errors."));
    }
    let scope = transaction.scope();
    let reads = Transaction::reads(call);
    atomically(call, scope, reads.iter().map(|(db, name)| (*db, name.as_slice())), run_queue)
}

fn run_queue(call: &mut Call) -> Done {
    let has_watched_change = Transaction::has_watched_change(call);
    let mut transaction = Transaction::take(call);
    transaction.watched.clear();
    if call.admit(transaction.writes).is_err() {
        return Err(Fail::new(format!("EXECABORT Transaction discarded because of: {OUT_OF_MEMORY}")));
    }
    if has_watched_change {
        call.out.null_array();
        return Ok(());
    }
    call.atomic_run().writers = transaction.writers;
    let queue = transaction.queue.take().unwrap_or_default();
    call.out.array(queue.len());
    for queued in queue {
        // What the command stores takes the place of its arguments, so that a long queue is not counted twice.
        transaction.release(queued.memory());
        call.context().run(queued.command, &queued.args());
    }
    Ok(())
}

fn discard(call: &mut Call) -> Done {
    if !call.connection.transaction.is_open() {
        return Err(Fail::fixed("ERR DISCARD without MULTI"));
    }
    unwatch(call)
}

fn watch(call: &mut Call, locked: &mut Locked) -> Done {
    if call.connection.transaction.is_open() {
        return Err(Fail::fixed("ERR WATCH inside MULTI is not allowed"));
    }
    if call.server.in_buffers() > call.server.clients_share() {
        return Err(OutOfMemory.into());
    }
    Transaction::watch(call, locked);
    call.out.ok();
    Ok(())
}

fn unwatch(call: &mut Call) -> Done {
    Transaction::take(call);
    call.out.ok();
    Ok(())
}
