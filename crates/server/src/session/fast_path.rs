//! The usual case made cheap: short commands on one key each, from a client that nothing special applies to.
//!
//! Such commands cannot change how the next one is checked. So the mask of [`Hooks`] is read once for a whole run of
//! them, and a lock is kept for as long as the keys stay within its shard. The handlers are the same as for any
//! request, and whatever is not usual is left to the session.

use std::slice;

use arrayvec::ArrayVec;
use tidewall_resp::{MOST_SHORT_ARGUMENTS, Output, ShortHead};
use tidewall_shield::internal::{Route, RouteTable};
use tidewall_spec::{LOADS, PARTIAL, PROBES};
use tidewall_store::{Key, Store, Value};

use crate::commands::table;
use crate::exec::call::Call;
use crate::exec::command::{Command, KeyedHandler};
use crate::exec::connection::Connection;
use crate::exec::execute::{begin_reply, count_writes, is_source_read};
use crate::exec::fail::Fail;
use crate::exec::hooks::{Hooks, diagnostics};
use crate::exec::lock::Shards;
use crate::exec::wait::Wait;
use crate::state::server::Server;

/// Enough requests to keep the memory system busy, and few enough that what was fetched stays cached.
const LONGEST: usize = 32;

#[derive(Default)]
pub(super) struct Outcome {
    /// The bytes of the requests that were answered.
    pub len: usize,
    /// What the request after them must wait for, if it has been tried.
    pub wait: Option<Wait>,
}

struct Request {
    command: &'static Command,
    handler: KeyedHandler,
    /// Where its arguments end in the list.
    args_end: usize,
    /// The bytes of input from here on.
    unread: usize,
}

struct Run<'a> {
    requests: ArrayVec<Request, LONGEST>,
    args: ArrayVec<&'a [u8], { LONGEST * MOST_SHORT_ARGUMENTS }>,
    keys: ArrayVec<Key<'a>, LONGEST>,
    routes: ArrayVec<Option<&'a Route>, LONGEST>,
    probes_filters: bool,
    /// A command looks at a source's key without reading through, and so would not notice that it is behind.
    peeks_at_sources: bool,
}

/// Runs the short commands at the start of `input`, if there are any, until the output has reached `most_output`.
#[inline(never)]
pub(super) fn run<'s>(
    server: &'s Server,
    connection: &mut Connection<'s>,
    input: &[u8],
    out: &mut Output,
    most_output: usize,
) -> Outcome {
    if !Hooks::active(server, connection).is_empty() {
        return Outcome::default();
    }
    let route_table = server.shield.routes();
    let mut run = Run {
        requests: ArrayVec::new(),
        args: ArrayVec::new(),
        keys: ArrayVec::new(),
        routes: ArrayVec::new(),
        probes_filters: false,
        peeks_at_sources: false,
    };
    run.read(server, &route_table, connection, input);
    if route_table.has_strict_sources() {
        run.end_before_strict_key();
    }
    let Some(&Request { command, .. }) = run.requests.first() else { return Outcome::default() };
    if run.keys.len() > 1 {
        run.prefetch(server);
    }
    server.doctor.sample(&run.keys, &run.routes);
    let now = server.shield.now();
    if run.peeks_at_sources {
        run.routes
            .iter()
            .flatten()
            .filter_map(|route| route.source())
            .for_each(|source| source.catch_up(now));
    }
    let mut call = Call {
        command,
        args: &[],
        keys: &[],
        routes: &[],
        route_table: &route_table,
        pins: &[],
        held: None,
        out,
        server,
        connection,
        now,
    };
    let (answered, wait) = run.answer(&mut call, most_output);
    call.connection.client.note_commands(answered as u64, Some(&call.command.spec), now);
    Outcome { len: run.requests[..answered].last().map_or(0, |last| input.len() - last.unread), wait }
}

impl<'a> Run<'a> {
    #[inline(never)]
    fn read(
        &mut self,
        server: &Server,
        route_table: &'a RouteTable,
        connection: &Connection,
        mut input: &'a [u8],
    ) {
        let db = connection.db;
        let is_in_fleet = connection.relay.is_some();
        let store = &**server.shield.store();
        while !self.requests.is_full()
            && let Some(head) = ShortHead::parse(input)
            && let Some((command, handler)) = table::find_short(head.name, head.arguments)
        {
            self.probes_filters |= command.has(PROBES);
            loop {
                let first = self.args.len();
                self.args.push(head.name);
                let Some(rest) = head.parse_rest(input, |argument| self.args.push(argument)) else { return };
                let key = self.args[first + 1];
                let route = route_table.route(db, key);
                let is_forwarded = is_in_fleet && !is_source_read(command, &[route]);
                if is_forwarded || route.is_some() && command.has(PARTIAL) {
                    return;
                }
                input = rest;
                if route.is_some() && !command.has(LOADS) {
                    self.peeks_at_sources = true;
                }
                self.requests.push(Request {
                    command,
                    handler,
                    args_end: self.args.len(),
                    unread: rest.len(),
                });
                self.routes.push(route);
                self.keys.push(store.key(route.map_or(connection.space, Route::space), key));
                if !head.begins(input) || self.requests.is_full() {
                    break;
                }
            }
        }
    }

    /// Done apart from reading, so that other keys do not each pay for the check.
    #[inline(never)]
    fn end_before_strict_key(&mut self) {
        let is_strict = |route: &Option<&Route>| {
            route.and_then(Route::source).is_some_and(|source| source.strict_barrier().is_some())
        };
        if let Some(len) = self.routes.iter().position(is_strict) {
            self.requests.truncate(len);
            self.keys.truncate(len);
            self.routes.truncate(len);
        }
    }

    #[inline(always)]
    fn prefetch(&self, server: &Server) {
        let store = server.shield.store();
        store.prefetch_or(&self.keys, |absent| {
            if let Some(source) = self.routes[absent].and_then(Route::source) {
                source.prefetch_gate(self.keys[absent].bytes());
            }
        });
        if self.probes_filters {
            self.prefetch_filters(store, server.shield.now());
        }
    }

    #[inline(never)]
    fn prefetch_filters(&self, store: &Store, now: u64) {
        let mut requests = self.requests.iter();
        for keys in self.keys.chunk_by(|key, next| key.hash() == next.hash()) {
            let locked = store.lock(&keys[..1], now);
            let value = locked.entry(&keys[0]).map(|entry| entry.value());
            for request in requests.by_ref().take(keys.len()).filter(|request| request.command.has(PROBES)) {
                if let Some(Value::Filter(filter)) = value {
                    filter.prefetch(self.args[request.args_end - 1]);
                }
            }
        }
    }

    /// Gives the number of requests that were answered, and what the next one must wait for.
    #[inline(never)]
    fn answer<'c>(&'c self, call: &mut Call<'c, '_>, most_output: usize) -> (usize, Option<Wait>) {
        let server = call.server;
        let blocked = &server.observed.blocked;
        call.keys = &self.keys[..1];
        // After a reload, the session parses the requests again.
        let Ok(mut locked) = call.lock(Shards::OfKeys) else { return (0, None) };
        let mut answered = 0;
        let mut first = 0;
        let mut uncounted = 0;
        let mut wait = None;
        for ((request, key), route) in self.requests.iter().zip(&self.keys).zip(&self.routes) {
            if !std::ptr::eq(request.command, call.command) {
                count(call, std::mem::take(&mut uncounted));
                call.command = request.command;
            }
            call.args = &self.args[std::mem::replace(&mut first, request.args_end)..request.args_end];
            call.keys = slice::from_ref(key);
            call.routes = slice::from_ref(route);
            if !locked.next_command(key) || blocked.has_ready() {
                drop(locked);
                if blocked.has_ready() {
                    blocked.serve(server);
                    call.now = server.shield.now();
                }
                let Ok(next) = call.lock(Shards::OfKeys) else {
                    count(call, uncounted);
                    return (answered, None);
                };
                locked = next;
            }
            let mark = begin_reply(call);
            let timer = diagnostics::sample(call);
            match (request.handler)(call, &mut locked) {
                Ok(()) if call.out.overflow(mark).is_none() => {
                    uncounted += 1;
                    diagnostics::stop(call, timer);
                }
                // A reply that is too long is made again by the session, which finds room for it.
                Ok(()) => {
                    call.out.rewind(mark);
                    break;
                }
                Err(Fail::Error(text)) => {
                    call.out.rewind(mark);
                    call.out.error(&text);
                    diagnostics::after_handler(call, Hooks::empty(), timer, Some(&text));
                }
                Err(Fail::Wait(needed)) => {
                    call.out.rewind(mark);
                    wait = Some(needed);
                    break;
                }
            }
            answered += 1;
            if call.out.len() >= most_output {
                break;
            }
        }
        drop(locked);
        count(call, uncounted);
        (answered, wait)
    }
}

#[inline(always)]
fn count(call: &Call, calls: u64) {
    call.server.diagnostics.tally.count_calls(call.command, calls);
    count_writes(call, calls);
}
