//! MULTI, EXEC and WATCH.

use std::collections::HashSet;

use tidewall_resp::parse_integer;
use tidewall_spec::Routing::Local;
use tidewall_spec::{
    ALL, ANY, BARRIER, BEGINS_TRANSACTION, FAST, Flags, LOADS, NO_MULTI, NO_SCRIPT, PRELOADS, READ,
    RUNS_TRANSACTION, Routing, UNQUEUED, WHILE_BUSY,
};
use tidewall_store::{Charge, Interest, Locked, Purpose, SpaceId};

use crate::access;
use crate::exec::atomic::{Writes, atomically, run_nested};
use crate::exec::call::Call;
use crate::exec::command::Handler::{Keyed, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, OUT_OF_MEMORY};
use crate::forward;
use crate::state::watches::Watched;

const CONTROL: Flags = UNQUEUED | NO_SCRIPT;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("multi", 1, CONTROL | FAST | WHILE_BUSY | BEGINS_TRANSACTION, Plain(multi), Local, "Begins a transaction."),
    row("exec", 1, CONTROL | BARRIER | RUNS_TRANSACTION, Plain(exec), Routing::Exec, "Runs the transaction, unless a watched key has changed."),
    row("discard", 1, CONTROL | FAST | WHILE_BUSY, Plain(discard), Local, "Drops the transaction."),
    row("watch", -2, CONTROL | FAST | WHILE_BUSY, Keyed(ALL.needs(ANY), watch), Routing::Watch, "Makes the next transaction depend on keys not changing."),
    row("unwatch", 1, NO_SCRIPT | FAST | WHILE_BUSY, Plain(unwatch), Local, "Forgets the watched keys."),
];

/// What a queued argument or a watched key takes besides its bytes.
const OVERHEAD: usize = 64;

/// A command and its arguments.
type Queued = (&'static Command, Vec<Vec<u8>>);

#[derive(Default)]
pub(crate) struct Transaction {
    queue: Option<Vec<Queued>>,
    /// A command was refused while it was open.
    is_spoilt: bool,
    /// Each with whether it is loaded from an origin.
    watched: Vec<(Watched, bool)>,
    places: HashSet<(SpaceId, Vec<u8>)>,
    /// The version of the routes at the first WATCH. Under others, a write may go to a space that is not watched.
    watched_routes: Option<usize>,
    /// The most that a queued command may do.
    writes: Writes,
    /// How many queued commands may write.
    writers: usize,
    interest: Option<Interest>,
    charge: Option<Charge>,
}

impl Transaction {
    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        self.queue.is_some()
    }

    pub(crate) fn spoil(&mut self) {
        self.is_spoilt |= self.is_open();
    }

    pub(crate) fn is_spoilt(&self) -> bool {
        self.is_spoilt
    }

    pub(crate) fn queued(&self) -> &[Queued] {
        self.queue.as_deref().unwrap_or_default()
    }

    /// Whether a key that is watched on this node has changed.
    pub(crate) fn is_stale(call: &Call) -> bool {
        let store = call.server.shield.store();
        let transaction = &call.connection.transaction;
        if transaction.watched_routes.is_some_and(|version| version != call.server.shield.routes_version()) {
            return true;
        }
        transaction.watched.iter().any(|(watched, is_loaded)| {
            let key = store.key(watched.place().0, watched.place().1);
            let exists = store.lock(&[key], call.now).peek(&key).is_some();
            watched.has_changed(exists, *is_loaded)
        })
    }

    fn add_charge(call: &mut Call, bytes: usize) {
        let charge = call
            .connection
            .transaction
            .charge
            .get_or_insert_with(|| call.server.budget().charge(Purpose::Clients, 0));
        charge.set(charge.bytes() + bytes);
    }

    fn publish(call: &Call) {
        let transaction = &call.connection.transaction;
        let mut profile = call.connection.client.profile.lock();
        profile.queued = transaction.queue.as_ref().map(Vec::len);
        profile.watched = transaction.watched.len();
    }

    /// Ends the transaction and its watches.
    pub(crate) fn take(call: &mut Call) -> Self {
        let transaction = std::mem::take(&mut call.connection.transaction);
        Self::publish(call);
        if let Some(relay) = &mut call.connection.relay {
            relay.unwatch(call.connection.protocol, call.connection.db);
        }
        transaction
    }

    /// Keeps the command for EXEC.
    #[cold]
    pub(crate) fn enqueue(call: &mut Call) -> Done {
        if call.command.has(NO_MULTI) {
            return Err(Fail::fixed("ERR Command not allowed inside a transaction"));
        }
        if call.connection.relay.is_some() {
            forward::check_queued(call)?;
        }
        let bytes = queued_size(call.args);
        drop(call.server.make_buffer_room(&call.connection.client, bytes)?);
        Self::add_charge(call, bytes);
        let args = call.args.iter().map(|argument| argument.to_vec()).collect();
        let is_writing_script = call.command.has(PRELOADS) && !call.command.has(READ);
        let writes = if is_writing_script { Writes::MayGrow } else { Writes::of(call) };
        let transaction = &mut call.connection.transaction;
        transaction.writes = transaction.writes.max(writes);
        transaction.writers += usize::from(writes != Writes::None);
        transaction.queue.get_or_insert_default().push((call.command, args));
        Self::publish(call);
        call.out.status("QUEUED");
        Ok(())
    }

    /// The databases and names of the keys that the queued commands may load.
    pub(crate) fn reads(call: &mut Call) -> Vec<(usize, Vec<u8>)> {
        let mut reads = Vec::new();
        if !call.server.shield.has_sources() {
            return reads;
        }
        let mut db = call.connection.db;
        let queue = call.connection.transaction.queue.take();
        for (command, args) in queue.iter().flatten() {
            if command.name == "select" {
                let chosen = parse_integer(&args[1]).and_then(|db| db.try_into().ok());
                db = chosen.filter(|&db| call.server.shield.store().database(db).is_some()).unwrap_or(db);
            } else if command.has(LOADS | PRELOADS) {
                let args: Vec<&[u8]> = args.iter().map(Vec::as_slice).collect();
                // The rules may have changed since it was queued.
                if access::allows(call.server, call.connection, command, &args) {
                    reads.extend(command.key_positions(&args).map(|position| (db, args[position].to_vec())));
                }
            }
        }
        call.connection.transaction.queue = queue;
        reads
    }
}

fn queued_size(args: &[&[u8]]) -> usize {
    args.iter().map(|argument| argument.len() + OVERHEAD).sum()
}

fn multi(call: &mut Call) -> Done {
    if call.connection.transaction.is_open() {
        return Err(Fail::fixed("ERR MULTI calls can not be nested"));
    }
    call.connection.transaction.queue = Some(Vec::new());
    Transaction::publish(call);
    call.out.ok();
    Ok(())
}

fn exec(call: &mut Call) -> Done {
    let transaction = &call.connection.transaction;
    if !transaction.is_open() {
        return Err(Fail::fixed("ERR EXEC without MULTI"));
    }
    if transaction.is_spoilt {
        Transaction::take(call);
        return Err(Fail::fixed("EXECABORT Transaction discarded because of previous errors."));
    }
    let reads = Transaction::reads(call);
    atomically(call, reads.iter().map(|(db, name)| (*db, name.as_slice())), run_queue)
}

fn run_queue(call: &mut Call) -> Done {
    let is_stale = Transaction::is_stale(call);
    let mut transaction = Transaction::take(call);
    transaction.watched.clear();
    if call.connection.admission.admit(transaction.writes).is_err() {
        return Err(Fail::new(format!("EXECABORT Transaction discarded because of: {OUT_OF_MEMORY}")));
    }
    if is_stale {
        call.out.null_array();
        return Ok(());
    }
    call.connection.admission.writers = transaction.writers;
    let queue = transaction.queue.take().unwrap_or_default();
    call.out.array(queue.len());
    for (command, args) in queue {
        let args: Vec<&[u8]> = args.iter().map(Vec::as_slice).collect();
        // What the command stores takes the place of its arguments, so that a long queue is not counted twice.
        if let Some(charge) = &mut transaction.charge {
            charge.set(charge.bytes() - queued_size(&args));
        }
        run_nested((call.server, call.connection, call.now), command, &args, call.out);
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
        return Err(tidewall_store::OutOfMemory.into());
    }
    call.connection.transaction.interest.get_or_insert_with(|| call.server.shield.store().interest());
    for (at, key) in call.keys.iter().enumerate() {
        if call.is_local(at) && call.connection.transaction.places.insert((key.space(), key.bytes().to_vec()))
        {
            let watched = (Watched::new(&call.server.observed, locked, key), call.source(at).is_some());
            call.connection.transaction.watched.push(watched);
            call.connection.transaction.watched_routes.get_or_insert(call.routes_version);
            Transaction::add_charge(call, 3 * (key.bytes().len() + OVERHEAD));
        }
    }
    Transaction::publish(call);
    call.out.ok();
    Ok(())
}

fn unwatch(call: &mut Call) -> Done {
    Transaction::take(call);
    call.out.ok();
    Ok(())
}
