//! The usual case made cheap: short commands on one key each, from a client that nothing special applies to.
//!
//! Such commands cannot change how the next one is checked. So the checks of [`execute`](crate::exec::execute) are made
//! once for the whole streak, and a lock is kept for as long as the keys stay within its shard. The handlers are the
//! same as for any request, and whatever is not usual is left to the session.

use std::slice;

use arrayvec::ArrayVec;
use tidewall_resp::{MOST_SHORT_ARGUMENTS, Output, parse_short};
use tidewall_shield::Route;
use tidewall_spec::{LOADS, PARTIAL, PROBES, READ, WRITE};
use tidewall_store::{Key, Store, Value};

use crate::commands::table;
use crate::exec::call::Call;
use crate::exec::command::{Command, KeyedHandler};
use crate::exec::connection::Connection;
use crate::exec::execute::FREE_REPLY;
use crate::exec::fail::Fail;
use crate::state::server::Server;
use crate::{access, diagnostics, events, forward, persistence};

/// Enough requests to keep the memory system busy, and few enough that what was fetched stays cached.
const LONGEST: usize = 32;

#[derive(Default)]
pub(crate) struct Outcome {
    /// The bytes of the requests that were answered.
    pub len: usize,
    /// The request after them has been tried, and must wait.
    pub next_waits: bool,
}

struct Request {
    command: &'static Command,
    handler: KeyedHandler,
    /// Where its arguments end in the list.
    args_end: usize,
    /// The bytes of input from here on.
    unread: usize,
}

struct Streak<'a, 's> {
    requests: ArrayVec<Request, LONGEST>,
    args: ArrayVec<&'a [u8], { LONGEST * MOST_SHORT_ARGUMENTS }>,
    keys: ArrayVec<Key<'a>, LONGEST>,
    routes: ArrayVec<Option<&'s Route>, LONGEST>,
    probes_filters: bool,
    /// A command looks at a source's key without reading through, and so would not notice that it is behind.
    peeks_at_sources: bool,
}

/// Whether every check and hook around a handler would do nothing, but for counting.
#[inline(always)]
fn is_usual(server: &Server, connection: &Connection) -> bool {
    !connection.transaction.is_open()
        && connection.leasing.wait.is_none()
        && connection.suspension.is_none()
        && connection.relay.as_ref().is_none_or(|relay| !relay.owes())
        && access::is_unrestricted(server, connection)
        && !events::are_involved(server, connection)
        && !persistence::is_failing(server)
        && !server.shield.store().is_held_long()
        && !server.diagnostics.wants_every_command()
}

/// Runs the streak at the start of `input`, if there is one, until the output has reached `most_output`.
#[inline(never)]
pub(crate) fn run<'s>(
    (server, connection): (&'s Server, &mut Connection<'s>),
    input: &[u8],
    out: &mut Output,
    most_output: usize,
) -> Outcome {
    if !is_usual(server, connection) {
        return Outcome::default();
    }
    let mut streak = Streak {
        requests: ArrayVec::new(),
        args: ArrayVec::new(),
        keys: ArrayVec::new(),
        routes: ArrayVec::new(),
        probes_filters: false,
        peeks_at_sources: false,
    };
    let routes_version = server.shield.routes_version();
    streak.read(server, connection, input);
    let Some(&Request { command, .. }) = streak.requests.first() else { return Outcome::default() };
    if streak.keys.len() > 1 {
        streak.prefetch(server);
    }
    server.doctor.sample(&streak.keys, &streak.routes);
    let now = server.shield.now();
    if streak.peeks_at_sources {
        streak
            .routes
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
        routes_version,
        pins: &[],
        out,
        server,
        connection,
        now,
    };
    let (ran, next_waits) = streak.answer(&mut call, most_output);
    call.connection.client.note_commands(ran as u64, Some(call.command), now);
    Outcome { len: streak.requests[..ran].last().map_or(0, |last| input.len() - last.unread), next_waits }
}

impl<'a, 's> Streak<'a, 's> {
    #[inline(never)]
    fn read(&mut self, server: &'s Server, connection: &Connection<'s>, mut input: &'a [u8]) {
        let router = server.shield.router(connection.db);
        let store = &**server.shield.store();
        let mut first = 0;
        while !self.requests.is_full()
            && let Some(rest) = parse_short(input, |argument| self.args.push(argument))
            && let args @ &[name, key, ..] = &self.args[first..]
            && let Some((command, handler)) = table::find_short(name, args.len())
        {
            let route = router.route(key);
            let is_forwarded = connection.relay.is_some() && !forward::is_source_read(command, &[route]);
            if is_forwarded || route.is_some() && command.has(PARTIAL) {
                break;
            }
            input = rest;
            first = self.args.len();
            self.probes_filters |= command.has(PROBES);
            self.peeks_at_sources |= route.is_some() && !command.has(LOADS);
            self.requests.push(Request { command, handler, args_end: first, unread: rest.len() });
            self.routes.push(route);
            self.keys.push(store.key(route.map_or(connection.space, Route::space), key));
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

    /// Gives the number of requests that were answered, and whether the next one must wait.
    #[inline(never)]
    fn answer<'c>(&'c self, call: &mut Call<'c, 's>, most_output: usize) -> (usize, bool) {
        let server = call.server;
        let mut locked = server.shield.store().lock(&self.keys[..1], call.now);
        call.now = locked.now();
        if call.are_routes_outdated() {
            return (0, false);
        }
        let mut ran = 0;
        let mut first = 0;
        let mut uncounted = 0;
        let mut next_waits = false;
        for ((request, key), route) in self.requests.iter().zip(&self.keys).zip(&self.routes) {
            if !std::ptr::eq(request.command, call.command) {
                count(call, std::mem::take(&mut uncounted));
                call.command = request.command;
            }
            call.args = &self.args[std::mem::replace(&mut first, request.args_end)..request.args_end];
            call.keys = slice::from_ref(key);
            call.routes = slice::from_ref(route);
            let blocked = &server.observed.blocked;
            if !locked.go_on_to(key) || blocked.has_ready() {
                drop(locked);
                if blocked.has_ready() {
                    blocked.serve(server);
                    call.now = server.shield.now();
                }
                locked = server.shield.store().lock(call.keys, call.now);
                call.now = locked.now();
                if call.are_routes_outdated() {
                    break;
                }
            }
            let mark = call.out.begin_reply(if call.command.has(READ) { FREE_REPLY } else { usize::MAX });
            let started = diagnostics::before_short_handler(call);
            match (request.handler)(call, &mut locked) {
                Ok(()) if call.out.overflow(mark).is_none() => {
                    uncounted += 1;
                    diagnostics::note_time(call, started);
                }
                Err(Fail::Error(text)) => {
                    call.out.rewind(mark);
                    call.out.error(&text);
                    diagnostics::after_handler(call, started, Some(&text));
                }
                // A reply that is too long is made again by the session, which finds room for it.
                done => {
                    call.out.rewind(mark);
                    next_waits = done.is_err();
                    break;
                }
            }
            ran += 1;
            if call.out.len() >= most_output {
                break;
            }
        }
        drop(locked);
        count(call, uncounted);
        (ran, next_waits)
    }
}

#[inline(always)]
fn count(call: &Call, calls: u64) {
    call.server.diagnostics.tally.count_calls(call.command, calls);
    call.connection.client.note_writes(if call.command.has(WRITE) { calls } else { 0 });
}
