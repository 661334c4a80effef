//! One connection's requests, a batch at a time: parse, hash, prefetch, run.

mod batch;
mod fast_path;
mod leasing;
mod lookahead;
mod oversized;
mod pending_loads;
mod stopping;
mod waiting;

use std::sync::Arc;
use std::task::Context;

use tidewall_resp::{Limits, Output, Parsed, Partial, ProtocolError, Skip, is_wide};

use self::batch::{Batch, Request};
use self::leasing::Leasing;
use self::pending_loads::{CommandPins, PendingLoads};
use self::waiting::Suspended;
use crate::exec::call::Call;
use crate::exec::connection::Connection;
use crate::exec::execute::{execute, unknown_command};
use crate::exec::wait::Answer;
use crate::forward::{self, FORWARDER};
use crate::state::clients::Client;
use crate::state::server::Server;

/// After this much input or output, other connections get to run.
const SLICE: usize = 128 << 10;

/// Why [`Session::run`] stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// On a node of a fleet, also run again when [`Session::poll_relay`] says so.
    NeedsInput,
    /// There is more to run once the output has been sent.
    Yield,
    /// Run again after [`Session::wait`].
    Waiting,
    /// Send the output, and close.
    Close,
}

pub struct Session<'s> {
    server: &'s Server,
    connection: Connection<'s>,
    loads: PendingLoads,
    suspended: Option<Suspended<'s>>,
    leasing: Leasing,
    /// The request at the start of the input, if it is known to be unfinished.
    partial: Option<Partial>,
    skipping: Option<Skip>,
    /// The bytes of input that earlier runs were done with.
    position: u64,
    is_stopping: bool,
}

impl<'s> Session<'s> {
    pub fn new(server: &'s Server, client: Arc<Client>) -> Self {
        let mut connection = Connection::new(server, client);
        connection.relay = server.new_relay(&connection.client);
        connection.forwarder = connection.relay.is_some().then_some(&FORWARDER);
        Self {
            server,
            connection,
            loads: PendingLoads::default(),
            suspended: None,
            leasing: Leasing::default(),
            partial: None,
            skipping: None,
            position: 0,
            is_stopping: false,
        }
    }

    /// Runs the requests at the start of `input`, and gives the number of bytes that it is done with.
    /// The next call's input must start with the rest.
    pub fn run(&mut self, input: &[u8], out: &mut Output) -> (usize, Stop) {
        out.protocol = self.connection.protocol;
        let Some(relay) = &mut self.connection.relay else { return self.run_input::<false>(input, out) };
        let (done, stop) = match (relay.begin_run(out), relay.is_closing()) {
            (true, _) => (0, Stop::Yield),
            (false, true) => (0, Stop::Close),
            (false, false) => self.run_input::<true>(input, out),
        };
        match self.connection.relay.as_mut().is_some_and(|relay| relay.end_run(stop == Stop::Close, out)) {
            true => (done, Stop::Close),
            false if stop == Stop::Close => (done, Stop::NeedsInput),
            false => (done, stop),
        }
    }

    /// It is compiled twice, so that a lone node does not pay for what only one `IN_FLEET` needs.
    fn run_input<const IN_FLEET: bool>(&mut self, input: &[u8], out: &mut Output) -> (usize, Stop) {
        let mut done = 0;
        self.connection.client.inbox.deliver(out);
        let stop = self.run_requests::<IN_FLEET>(input, &mut done, out).unwrap_or_else(|error| {
            out.error(&format!("ERR Protocol error: {error}"));
            Stop::Close
        });
        self.position += done as u64;
        (done, stop)
    }

    /// Moves forwarded commands on, and says whether to run again. Call it after each run, before sleeping.
    /// `has_ended` is whether the client has sent all that it will.
    #[inline]
    pub fn poll_relay(&mut self, cx: &mut Context, has_ended: bool) -> bool {
        self.connection.relay.as_mut().is_some_and(|relay| relay.poll(cx, has_ended))
    }

    /// Whether replies are still to come to commands that have run.
    pub fn owes_replies(&self) -> bool {
        self.connection.relay.as_ref().is_some_and(|relay| relay.has_pending())
    }

    /// For a client that has gone. Its last writes would have run on a lone node, and may not have been sent on yet.
    pub async fn finish_forwarding(&mut self) {
        if let Some(relay) = &mut self.connection.relay {
            relay.finish_and_discard().await;
        }
    }

    /// The client is not taking its replies, so nothing more is loaded or held for it until it does.
    pub fn forget_loads(&mut self) {
        self.loads.clear();
    }

    /// The client has stopped sending, and is probably gone, so its loads need not keep their places.
    pub fn leave_loads(&mut self) {
        self.loads.leave();
    }

    /// The bytes held for loads under way.
    #[inline]
    pub fn memory(&self) -> usize {
        self.loads.memory()
    }

    fn limits(&self) -> Limits {
        let authenticated = self.connection.is_authenticated(self.server);
        Limits { longest_bulk: self.server.longest_bulk(), authenticated }
    }

    #[inline(always)]
    fn is_held_back<const IN_FLEET: bool>(&mut self) -> bool {
        IN_FLEET && self.connection.relay.as_mut().is_some_and(|relay| relay.must_wait())
    }

    fn run_requests<const IN_FLEET: bool>(
        &mut self,
        input: &[u8],
        done: &mut usize,
        out: &mut Output,
    ) -> Result<Stop, ProtocolError> {
        if let Some(skip) = self.skipping {
            (*done, self.skipping) = skip.advance(input, self.limits())?;
        } else if let Some(partial) = self.partial {
            self.partial = partial.advance(input, self.limits())?;
        }
        while *done < input.len() && self.partial.is_none() && self.skipping.is_none() {
            if self.is_held_back::<IN_FLEET>() {
                break;
            }
            if *done >= SLICE {
                return Ok(Stop::Yield);
            }
            let limits = self.limits();
            if self.loads.is_empty() && self.suspended.is_none() {
                let outcome = fast_path::run(self.server, &mut self.connection, &input[*done..], out, SLICE);
                *done += outcome.len;
                let stop = self.after_commands(out);
                if let Some(wait) = outcome.wait {
                    let position = self.position + *done as u64;
                    let place = Place { input: &input[*done..], position, limits };
                    return Ok(self.begin_wait(wait, place, CommandPins::new()));
                }
                match stop {
                    Some(stop) => return Ok(stop),
                    None if outcome.len > 0 => continue,
                    None => {}
                }
            }
            if let Some(stop) = self.read_and_run::<IN_FLEET>(input, done, limits, out)? {
                return Ok(stop);
            }
        }
        Ok(Stop::NeedsInput)
    }

    /// Runs one batch of any requests.
    #[inline(never)]
    fn read_and_run<const IN_FLEET: bool>(
        &mut self,
        input: &[u8],
        done: &mut usize,
        limits: Limits,
        out: &mut Output,
    ) -> Result<Option<Stop>, ProtocolError> {
        let words = &mut Vec::new();
        let route_table = self.server.shield.routes();
        let mut batch = Batch::new(&route_table);
        if is_wide(&input[*done..]) && !self.admit_wide(input, done, &mut batch, out)? {
            return Ok(None);
        }
        match batch.read::<IN_FLEET>(self.server, &self.connection, &input[*done..], limits) {
            // What ended a batch is met again, once the requests before it have run.
            _ if !batch.requests.is_empty() => {}
            Some(Ok(Parsed::Inline(len, line))) => {
                *words = line;
                batch.args.extend(words.iter().map(Vec::as_slice));
                batch.add::<IN_FLEET>(self.server, &self.connection, 0, len);
            }
            Some(Ok(Parsed::Partial(partial))) => self.partial = Some(partial),
            Some(Err(error)) => return Err(error),
            Some(Ok(Parsed::Array(_))) | None => {}
        }
        Ok(self.run_batch::<IN_FLEET>(&batch, input, done, limits, out))
    }

    /// Runs the batch's requests, which begin at `done` in the input. `done` moves past each one that is answered.
    #[inline]
    fn run_batch<const IN_FLEET: bool>(
        &mut self,
        batch: &Batch,
        input: &[u8],
        done: &mut usize,
        limits: Limits,
        out: &mut Output,
    ) -> Option<Stop> {
        let server = self.server;
        batch.prefetch(server);
        server.doctor.sample(&batch.keys, &batch.routes);
        let mut now = server.shield.now();
        let mut commands_run = 0;
        let mut last = None;
        let mut stop = None;
        for request in &batch.requests {
            last = request.command.or(last);
            let place = Place { input: &input[*done..], position: self.position + *done as u64, limits };
            if let Err(waiting) = self.run_request::<IN_FLEET>(batch, request, place, &mut now, out) {
                stop = Some(waiting);
                break;
            }
            *done += request.len;
            commands_run += u64::from(request.command.is_some());
            let serves_blocked = server.observed.blocked.has_ready();
            stop = self.after_commands(out);
            if stop.is_some() {
                break;
            }
            if serves_blocked {
                now = server.shield.now();
            }
        }
        self.connection.client.note_commands(commands_run, last.map(|command| &command.spec), now);
        stop
    }

    /// Answers any request, or says why the session must stop before it.
    #[inline]
    fn run_request<const IN_FLEET: bool>(
        &mut self,
        batch: &Batch,
        request: &Request,
        place: Place,
        now: &mut u64,
        out: &mut Output,
    ) -> Result<(), Stop> {
        if self.is_held_back::<IN_FLEET>() {
            return Err(Stop::NeedsInput);
        }
        let args = &batch.args[request.args.clone()];
        let Some(command) = request.command else { return self.meet_unknown(args, place, out) };
        let mut pins = CommandPins::new();
        if !self.loads.is_empty() {
            pins = self.loads.take_ready(batch.route_table.version()).ok_or(Stop::Waiting)?;
        } else if self.suspended.is_some()
            && let Some(reply) = self.end_wait(args, place, &mut pins, out)?
        {
            if self.connection.reply_mode.advance() {
                out.raw(&reply);
            }
            return Ok(());
        }
        self.connection.barriers.on_request(place.position + request.len as u64);
        let reply = out.mark();
        let mut call = Call {
            command,
            args,
            keys: &batch.keys[request.keys.clone()],
            routes: &batch.routes[request.keys.clone()],
            route_table: batch.route_table,
            pins: &pins,
            held: None,
            out,
            server: self.server,
            connection: &mut self.connection,
            now: *now,
        };
        let wait = execute(&mut call);
        *now = call.now;
        if IN_FLEET {
            self.connection.answer = None;
        }
        if let Some(wait) = wait {
            return Err(self.begin_wait(wait, place, pins));
        }
        self.loads.finish_command();
        if IN_FLEET {
            let changes = self.connection.take_source_changes();
            if let Some(relay) = &mut self.connection.relay {
                relay.finish(&command.spec, changes, reply, out);
            }
        }
        Ok(())
    }

    /// Does what commands have left to be done once their locks are released.
    #[inline(always)]
    fn after_commands(&mut self, out: &mut Output) -> Option<Stop> {
        let blocked = &self.server.observed.blocked;
        if blocked.has_ready() {
            blocked.serve(self.server);
        }
        self.connection.client.inbox.deliver(out);
        if self.connection.closing { Some(Stop::Close) } else { (out.len() >= SLICE).then_some(Stop::Yield) }
    }

    /// Refuses a request that has no row. A node first asks its shared Redis, after which it is parsed again.
    #[cold]
    fn meet_unknown(&mut self, args: &[&[u8]], place: Place, out: &mut Output) -> Result<(), Stop> {
        let Some(name) = args.first() else { return Ok(()) };
        // A web page can make a browser post commands to a local port. Its request line gives it away.
        if name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:") {
            return Err(Stop::Close);
        }
        if self.suspended.is_some() {
            self.end_wait(args, place, &mut CommandPins::new(), out)?;
        } else if let Some(wait) = forward::ask_about(self.server, &mut self.connection, name) {
            return Err(self.begin_wait(wait, place, CommandPins::new()));
        }
        let error = match self.connection.answer.take() {
            Some(Answer::Unavailable(error)) => error,
            _ => unknown_command(args),
        };
        self.connection.transaction.note_error();
        self.server.diagnostics.tally.count_refusal(None, &error);
        if self.connection.reply_mode.advance() {
            out.error(&error);
        }
        Ok(())
    }
}

/// Where a request is in the connection's input.
#[derive(Clone, Copy)]
struct Place<'i> {
    /// From the request on.
    input: &'i [u8],
    /// The bytes that came before it.
    position: u64,
    limits: Limits,
}
