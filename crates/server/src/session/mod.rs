//! One connection's requests, a batch at a time: parse, hash, prefetch, run.

mod batch;
mod fast_path;
mod leasing;
mod lookahead;
mod pending_loads;
mod stopping;
mod waiting;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tidewall_resp::{Limits, Output, Parsed, Partial, ProtocolError, Skip, is_wide, parse};
use tidewall_shield::internal::Route;
use tidewall_spec::LOADS;
use tidewall_store::Key;

use self::batch::{Batch, Request};
use self::leasing::Leasing;
use self::pending_loads::{CommandPins, PendingLoads};
use self::waiting::Suspended;
use crate::commands::table;
use crate::exec::call::Call;
use crate::exec::connection::Connection;
use crate::exec::execute::{execute, unknown_command};
use crate::exec::fail::OUT_OF_MEMORY;
use crate::exec::hooks::replies::ReplyMode;
use crate::exec::pin::Pin;
use crate::exec::wait::{Resume, Wait};
use crate::forward::FORWARDER;
use crate::state::blocked::{SharedSocket, SocketLoan};
use crate::state::clients::Client;
use crate::state::server::Server;

/// After this much input or output, other connections get to run.
const SLICE: usize = 128 << 10;
/// How often a long run of loads is checked for the memory that it holds.
const WATCH_PERIOD: Duration = Duration::from_millis(5);

const TOO_LARGE: &str = "OOM command not allowed: the request does not fit in 'client-query-buffer-limit', or in the \
                         clients' share of 'maxmemory'";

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

    /// Returns when the command that stopped for a load can run, or earlier replies have come. It is safe to cancel.
    pub async fn wait(&mut self) {
        let relay = &mut self.connection.relay;
        let ready = async {
            match &mut self.suspended {
                Some(suspended) => suspended.wait(self.server).await,
                None => wait_for_loads(self.server, &mut self.loads).await,
            }
        };
        let relayed = poll_fn(|cx| match relay.as_mut().is_some_and(|relay| relay.poll(cx, false)) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        });
        tokio::select! {
            biased;
            () = ready => {}
            () = relayed => {}
        }
    }

    /// Whether more input may end the wait, so that it is worth running again when some comes.
    pub fn awaits_lease(&self) -> bool {
        matches!(self.suspended, Some(Suspended::Lease(_)))
    }

    /// Whether it waits in a command such as BLPOP, which must take nothing for a client that has left.
    pub fn is_blocked(&self) -> bool {
        matches!(self.suspended, Some(Suspended::Blocked { .. }))
    }

    /// Lets the thread that ends such a wait send the reply, if the `unrun` bytes of input hold no later request.
    /// All earlier replies must have been sent.
    pub fn lend_socket(&self, socket: Arc<dyn SharedSocket>, unrun: usize) -> Option<SocketLoan> {
        let Some(Suspended::Blocked { client, request_len }) = &self.suspended else { return None };
        let is_idle = unrun == *request_len && self.connection.relay.is_none();
        (is_idle && self.connection.reply_mode == ReplyMode::On).then(|| client.lend(socket))
    }

    /// The client is not taking its replies, so nothing more is loaded or held for it until it does.
    pub fn forget_loads(&mut self) {
        self.loads.clear();
    }

    /// The client has stopped sending, and is probably gone, so its loads need not keep their places.
    pub fn leave_loads(&mut self) {
        self.loads.leave();
    }

    /// The bytes that the unfinished request is known to take, or 0.
    pub fn announced(&self) -> usize {
        self.partial.map_or(0, |partial| partial.least_len())
    }

    /// Refuses the unfinished request for want of memory, if there is one. Its bytes are then passed over.
    pub fn refuse_unfinished(&mut self, out: &mut Output) -> bool {
        let Some(skip) = self.partial.and_then(Partial::skip) else { return false };
        self.partial = None;
        self.skipping = Some(skip);
        match self.connection.relay.as_mut().filter(|relay| relay.has_pending()) {
            Some(relay) => relay.refuse(TOO_LARGE),
            None => out.error(TOO_LARGE),
        }
        true
    }

    /// The bytes held for loads under way.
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

    /// Finds room for the lists of a wide request, which can take several times the bytes that were sent.
    /// Says whether it can run: it may be unfinished, or refused and passed over.
    #[cold]
    fn admit_wide(
        &mut self,
        input: &[u8],
        done: &mut usize,
        batch: &mut Batch,
        out: &mut Output,
    ) -> Result<bool, ProtocolError> {
        let mut name = None;
        let mut args = 0;
        let parsed = parse(&input[*done..], self.limits(), |argument| {
            name.get_or_insert(argument);
            args += 1;
        });
        let len = match parsed? {
            Parsed::Array(len) | Parsed::Inline(len, _) => len,
            Parsed::Partial(partial) => {
                self.partial = Some(partial);
                return Ok(false);
            }
        };
        let command = name.and_then(table::find).filter(|command| command.accepts(args));
        let keys = command.map(|command| command.keys).map_or(0, |keys| {
            if keys.last < 0 || keys.more.is_some() { args / usize::from(keys.step) } else { 2 }
        });
        let may_pin = self.loads.is_empty()
            && command.is_some_and(|command| command.has(LOADS))
            && batch.route_table.has_sources();
        let key_bytes = size_of::<(Key, Option<&Route>)>() + usize::from(may_pin) * size_of::<Pin>();
        let bytes = args * size_of::<&[u8]>() + keys * key_bytes;
        let Ok(room) = self.server.make_buffer_room(&self.connection.client, bytes) else {
            self.loads.clear();
            out.error(OUT_OF_MEMORY);
            *done += len;
            return Ok(false);
        };
        batch.widen(args, keys, room);
        Ok(true)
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
        let Some(command) = request.command else { return self.refuse_unknown(args, out) };
        let mut pins = CommandPins::new();
        if !self.loads.is_empty() {
            pins = self.loads.take_ready(batch.route_table.version()).ok_or(Stop::Waiting)?;
        } else if self.suspended.is_some()
            && let Some(reply) = self.end_wait(args, place, &mut pins)?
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

    /// For a request that has been tried with `pins` and must wait.
    fn begin_wait(&mut self, wait: Wait, place: Place, pins: CommandPins) -> Stop {
        if !matches!(wait, Wait::Loads) {
            // What was loaded for later commands would be held for too long, or be from before a barrier.
            self.loads.clear();
        }
        self.suspended = match wait {
            Wait::Loads => {
                self.loads.begin(self.server, &mut self.connection, place.input, place.limits, pins);
                return Stop::Waiting;
            }
            // The relay holds the session back until they have come.
            Wait::EarlierReplies => return Stop::NeedsInput,
            Wait::NewRoutes => None,
            Wait::Barriers(barriers) => {
                let suspended = Suspended::at_barriers(&barriers);
                self.connection.barriers.add(barriers, place.position + place.input.len() as u64);
                Some(suspended)
            }
            Wait::Sync(origin) => Some(Suspended::in_sync(&self.server.shield, origin)),
            Wait::Lease(lease) => Some(Suspended::Lease(lease)),
            Wait::Blocked(client) => {
                let request_len = match parse(place.input, place.limits, |_| ()) {
                    Ok(Parsed::Array(len) | Parsed::Inline(len, _)) => len,
                    _ => unreachable!("the request has been parsed before"),
                };
                self.suspended = Some(Suspended::Blocked { client, request_len });
                if self.is_stopping {
                    self.unblock_for_stop();
                }
                return Stop::Waiting;
            }
            Wait::Event(start) => Some(Suspended::Event(start(self.server, &mut self.connection))),
        };
        // The next run finds out how the wait stands.
        Stop::Yield
    }

    /// Gives the request's reply if the wait has made one. Otherwise the request is to run again, with `pins`.
    #[cold]
    fn end_wait(
        &mut self,
        args: &[&[u8]],
        place: Place,
        pins: &mut CommandPins,
    ) -> Result<Option<Vec<u8>>, Stop> {
        match &self.suspended {
            Some(Suspended::Lease(lease)) => {
                let answer = self.leasing.release(lease, args[1], place.input, place.position, place.limits);
                let answer = answer.or(self.is_stopping.then_some(None));
                pins.push(Pin::Released(answer.ok_or(Stop::Waiting)?));
            }
            Some(Suspended::Blocked { .. } | Suspended::Event(_)) => return Err(Stop::Waiting),
            Some(Suspended::Over(_)) | None => {}
        }
        match self.suspended.take() {
            Some(Suspended::Over(Resume::Reply(reply))) => return Ok(Some(reply)),
            Some(Suspended::Over(Resume::Preloaded(values))) => self.connection.preloaded = Some(values),
            Some(Suspended::Over(Resume::Answered(answer))) => self.connection.answer = Some(answer),
            _ => {}
        }
        Ok(None)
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

    #[cold]
    fn refuse_unknown(&mut self, args: &[&[u8]], out: &mut Output) -> Result<(), Stop> {
        let Some(name) = args.first() else { return Ok(()) };
        // A web page can make a browser post commands to a local port. Its request line gives it away.
        if name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:") {
            return Err(Stop::Close);
        }
        self.connection.transaction.note_error();
        self.server.diagnostics.tally.count_refusal(None, "ERR");
        if self.connection.reply_mode.advance() {
            out.error(&unknown_command(args));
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

async fn wait_for_loads(server: &Server, loads: &mut PendingLoads) {
    // How long the values are is not known until they come, and they are held until they are sent.
    while loads.are_many() {
        if tokio::time::timeout(WATCH_PERIOD, loads.wait()).await.is_ok() {
            break;
        }
        if server.shield.arrived_bytes() > server.loads_share() {
            let most = server.shield.sources().iter().map(|source| source.values_at_once()).min();
            loads.shed(most.unwrap_or(0));
        }
    }
    loads.wait().await;
}
