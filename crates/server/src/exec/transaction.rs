//! A connection's queue of commands between MULTI and EXEC, and the keys that it watches.

use std::collections::HashSet;

use smallvec::SmallVec;
use tidewall_resp::parse_integer;
use tidewall_spec::{BARRIER, LOADS, NO_MULTI, PRELOADS, READ, SELECTS};
use tidewall_store::{Charge, Interest, Key, Locked, Purpose, SpaceId};

use crate::exec::access;
use crate::exec::atomic::{Scope, Writes};
use crate::exec::call::Call;
use crate::exec::command::{Command, Handler};
use crate::exec::fail::{Done, Fail};
use crate::state::watches::Watched;

/// What a queued argument or a watched key takes besides its bytes.
const OVERHEAD: usize = 64;
/// This much is left to the connection's own charge, which spares small transactions writes to the shared budget.
const UNCHARGED: usize = 1 << 10;
/// Transactions that run at once share the room past the memory limit, so a larger one runs alone.
const LARGEST_CONCURRENT: usize = 64 << 10;

/// A command, with its arguments in one allocation.
#[derive(Clone)]
pub(crate) struct Queued {
    pub command: &'static Command,
    bytes: Vec<u8>,
    /// Where each argument ends.
    ends: SmallVec<[usize; 4]>,
}

impl Queued {
    fn new(command: &'static Command, args: &[&[u8]]) -> Self {
        let mut bytes = Vec::with_capacity(args.iter().map(|argument| argument.len()).sum());
        let mut ends = SmallVec::with_capacity(args.len());
        for argument in args {
            bytes.extend_from_slice(argument);
            ends.push(bytes.len());
        }
        Self { command, bytes, ends }
    }

    pub(crate) fn args(&self) -> SmallVec<[&[u8]; 8]> {
        let mut start = 0;
        self.ends.iter().map(|&end| &self.bytes[std::mem::replace(&mut start, end)..end]).collect()
    }

    /// What it counts for in the clients' share of memory.
    pub(crate) fn memory(&self) -> usize {
        self.bytes.len() + self.ends.len() * OVERHEAD
    }
}

#[derive(Default)]
pub(crate) struct Transaction {
    /// Present once MULTI has come.
    pub queue: Option<Vec<Queued>>,
    /// A command was refused while it was open.
    has_errors: bool,
    /// A queued command may reach keys that it does not name, or takes locks of its own.
    needs_store: bool,
    /// A queued command changes how later requests are parsed or routed.
    pub has_barrier: bool,
    /// The most that a queued command may do.
    pub writes: Writes,
    /// How many queued commands may write.
    pub writers: usize,
    pub watched: Vec<Watched>,
    watched_places: HashSet<(SpaceId, Vec<u8>)>,
    /// The version of the routes at the first WATCH. Under others, a write may go to a space that is not watched.
    watched_routes: Option<usize>,
    interest: Option<Interest>,
    /// What the queue and the watches take.
    bytes: usize,
    /// Present once that is more than [`UNCHARGED`].
    charge: Option<Charge>,
}

impl Transaction {
    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        self.queue.is_some()
    }

    /// Makes EXEC fail, if the transaction is open.
    pub(crate) fn note_error(&mut self) {
        self.has_errors |= self.is_open();
    }

    pub(crate) fn has_errors(&self) -> bool {
        self.has_errors
    }

    pub(crate) fn queued(&self) -> &[Queued] {
        self.queue.as_deref().unwrap_or_default()
    }

    pub(crate) fn scope(&self) -> Scope {
        if self.needs_store || self.bytes > LARGEST_CONCURRENT { Scope::Store } else { Scope::QueuedKeys }
    }

    pub(crate) fn open(call: &mut Call) {
        call.connection.transaction.queue = Some(Vec::new());
        Self::update_profile(call);
    }

    /// Keeps the command for EXEC.
    pub(crate) fn enqueue(call: &mut Call) -> Done {
        if call.command.has(NO_MULTI) {
            return Err(Fail::fixed("ERR Command not allowed inside a transaction"));
        }
        if let Some(forwarder) = call.connection.forwarder {
            (forwarder.check_queued)(call)?;
        }
        let bytes = call.args.iter().map(|argument| argument.len() + OVERHEAD).sum();
        call.server.find_buffer_room(&call.connection.client, bytes)?;
        Self::add_charge(call, bytes);
        let is_writing_script = call.command.has(PRELOADS) && !call.command.has(READ);
        let writes = if is_writing_script { Writes::MayGrow } else { Writes::of(call) };
        let transaction = &mut call.connection.transaction;
        transaction.needs_store |= !matches!(call.command.handler, Handler::Keyed(..));
        transaction.has_barrier |= call.command.has(BARRIER);
        transaction.writes = transaction.writes.max(writes);
        transaction.writers += usize::from(writes != Writes::None);
        transaction.queue.get_or_insert_default().push(Queued::new(call.command, call.args));
        Self::update_profile(call);
        call.out.status("QUEUED");
        Ok(())
    }

    /// Watches those of the command's keys that are on this node.
    pub(crate) fn watch(call: &mut Call, locked: &mut Locked) {
        let server = call.server;
        call.connection.transaction.interest.get_or_insert_with(|| server.shield.store().interest());
        for (index, key) in call.keys.iter().enumerate() {
            let place = (key.space(), key.bytes().to_vec());
            if call.is_local(index) && call.connection.transaction.watched_places.insert(place) {
                let watched = Watched::new(&server.observed, locked, key, call.source(index));
                call.connection.transaction.watched.push(watched);
                call.connection.transaction.watched_routes.get_or_insert(call.route_table.version());
                Self::add_charge(call, 3 * (key.bytes().len() + OVERHEAD));
            }
        }
        Self::update_profile(call);
    }

    /// Whether a key that is watched on this node has changed.
    pub(crate) fn has_watched_change(call: &mut Call) -> bool {
        let shield = &call.server.shield;
        let transaction = &call.connection.transaction;
        if transaction.watched_routes.is_some_and(|version| version != shield.routes_version()) {
            return true;
        }
        transaction.watched.iter().any(|watched| {
            let key = watched.key(shield.store());
            match &mut call.held {
                Some(held) => watched.has_changed(held, &key),
                None => watched.has_changed(&mut shield.store().lock(&[key], call.now), &key),
            }
        })
    }

    /// Ends the transaction and its watches.
    pub(crate) fn take(call: &mut Call) -> Self {
        let transaction = std::mem::take(&mut call.connection.transaction);
        Self::update_profile(call);
        if let Some(relay) = &mut call.connection.relay {
            relay.unwatch(call.connection.protocol, call.connection.db);
        }
        transaction
    }

    /// The databases and names of the keys that the queued commands may load.
    pub(crate) fn reads(call: &mut Call) -> Vec<(usize, Vec<u8>)> {
        let mut reads = Vec::new();
        if !call.server.shield.routes().has_sources() {
            return reads;
        }
        let mut db = call.connection.db;
        let queue = call.connection.transaction.queue.take();
        for queued in queue.iter().flatten() {
            let command = queued.command;
            let args = queued.args();
            if command.has(SELECTS) {
                let chosen = parse_integer(args[1]).and_then(|db| db.try_into().ok());
                db = chosen.filter(|&db| call.server.shield.store().database(db).is_some()).unwrap_or(db);
            } else if command.has(LOADS | PRELOADS) {
                // The rules may have changed since it was queued.
                if access::allows(call.server, call.connection, command, &args) {
                    reads.extend(command.key_positions(&args).map(|position| (db, args[position].to_vec())));
                }
            }
        }
        call.connection.transaction.queue = queue;
        reads
    }

    /// Every key that is watched or that a queued command names. Only their shards matter, and a name has the same
    /// shard in every space, so they are not routed.
    pub(crate) fn keys<'t>(&'t self, call: &Call) -> SmallVec<[Key<'t>; 8]> {
        let store = call.server.shield.store();
        let mut keys: SmallVec<_> = self.watched.iter().map(|watched| watched.key(store)).collect();
        for queued in self.queued() {
            let args = queued.args();
            let names = queued.command.key_positions(&args).map(|position| args[position]);
            keys.extend(names.map(|name| store.key(call.connection.space, name)));
        }
        keys
    }

    fn add_charge(call: &mut Call, bytes: usize) {
        let transaction = &mut call.connection.transaction;
        transaction.bytes += bytes;
        if transaction.bytes > UNCHARGED {
            let budget = call.server.budget();
            transaction
                .charge
                .get_or_insert_with(|| budget.charge(Purpose::Clients, 0))
                .set(transaction.bytes);
        }
    }

    pub(crate) fn release(&mut self, bytes: usize) {
        self.bytes -= bytes;
        if let Some(charge) = &mut self.charge {
            charge.set(self.bytes);
        }
    }

    /// For CLIENT LIST.
    fn update_profile(call: &Call) {
        let transaction = &call.connection.transaction;
        call.connection
            .client
            .note_transaction(transaction.queue.as_ref().map(Vec::len), transaction.watched.len());
    }
}
