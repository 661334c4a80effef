//! Requests that are parsed, routed and hashed together, so that their entries can be fetched together.

use std::ops::Range;

use smallvec::SmallVec;
use tidewall_resp::{Limits, Parsed, ProtocolError, is_wide, parse};
use tidewall_shield::internal::{Route, RouteTable};
use tidewall_spec::{BARRIER, RUNS_TRANSACTION};
use tidewall_store::{Charge, Key};

use crate::commands::table;
use crate::exec::command::Command;
use crate::exec::connection::Connection;
use crate::state::server::Server;

/// Enough requests to keep the memory system busy, and few enough that what was fetched stays cached.
const BATCH: usize = 32;
const MOST_PREFETCHED: usize = 256;
/// Ends a batch after a wide request, so that its lists never grow past the room that was found for them.
const MOST_ARGUMENTS: usize = 512;

pub(super) struct Request {
    pub command: Option<&'static Command>,
    pub args: Range<usize>,
    pub keys: Range<usize>,
    pub len: usize,
}

pub(super) struct Batch<'a> {
    pub requests: SmallVec<[Request; BATCH]>,
    pub args: SmallVec<[&'a [u8]; 5 * BATCH]>,
    pub keys: SmallVec<[Key<'a>; BATCH]>,
    pub routes: SmallVec<[Option<&'a Route>; BATCH]>,
    pub route_table: &'a RouteTable,
    /// Counts the lists of a wide request.
    _room: Option<Charge>,
}

impl<'a> Batch<'a> {
    #[inline]
    pub(super) fn new(route_table: &'a RouteTable) -> Self {
        Self {
            requests: SmallVec::new(),
            args: SmallVec::new(),
            keys: SmallVec::new(),
            routes: SmallVec::new(),
            route_table,
            _room: None,
        }
    }

    /// Sizes the lists for a wide request, in the `room` that was found for them.
    pub(super) fn widen(&mut self, args: usize, keys: usize, room: Charge) {
        self._room = Some(room);
        self.args.reserve_exact(args);
        self.keys.reserve_exact(keys);
        self.routes.reserve_exact(keys);
    }

    /// Adds whole arrays, and gives whatever else it met.
    #[inline(never)]
    pub(super) fn read<const IN_FLEET: bool>(
        &mut self,
        server: &Server,
        connection: &Connection,
        mut input: &'a [u8],
        limits: Limits,
    ) -> Option<Result<Parsed, ProtocolError>> {
        while self.requests.len() < BATCH && self.keys.len() < MOST_PREFETCHED && !input.is_empty() {
            let first = self.args.len();
            match parse(input, limits, |argument| self.args.push(argument)) {
                Ok(Parsed::Array(len)) => {
                    input = &input[len..];
                    let command = self.add::<IN_FLEET>(server, connection, first, len);
                    // A barrier that is queued ends its batch, so it is known of by the time that EXEC is parsed.
                    let runs_barrier =
                        |row: &Command| row.has(RUNS_TRANSACTION) && connection.transaction.has_barrier;
                    let is_barrier = command.is_some_and(|row| row.has(BARRIER) || runs_barrier(row));
                    if is_barrier || self.args.len() > MOST_ARGUMENTS || is_wide(input) {
                        break;
                    }
                }
                other => return Some(other),
            }
        }
        None
    }

    /// Makes a request of the arguments from `first` on, routing and hashing its keys.
    #[inline]
    pub(super) fn add<const IN_FLEET: bool>(
        &mut self,
        server: &Server,
        connection: &Connection,
        first: usize,
        len: usize,
    ) -> Option<&'static Command> {
        let args = &self.args[first..];
        let first_key = self.keys.len();
        let command = if IN_FLEET { table::resolve_in_fleet(args) } else { table::resolve(args) };
        if let Some(command) = command.filter(|command| command.accepts(args.len())) {
            for position in command.key_positions(args) {
                let (key, route) = connection.locate(server, self.route_table, args[position]);
                self.keys.push(key);
                self.routes.push(route);
            }
        }
        let args = first..first + args.len();
        let keys = first_key..self.keys.len();
        self.requests.push(Request { command, args, keys, len });
        command
    }

    #[inline]
    pub(super) fn prefetch(&self, server: &Server) {
        if self.keys.len() > 1 {
            server.shield.store().prefetch(&self.keys[..self.keys.len().min(MOST_PREFETCHED)]);
        }
    }
}
