//! One connection's requests, a batch at a time: parse, hash, prefetch, run.

pub(crate) mod ahead;
pub(crate) mod batch;
pub(crate) mod fast_path;
pub(crate) mod leasing;
pub(crate) mod pins;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tidewall_resp::{Limits, Output, Parsed, Partial, ProtocolError, Skip, is_wide, parse};
use tidewall_shield::Route;
use tidewall_spec::LOADS;
use tidewall_store::Key;

use crate::commands::table;
use crate::events;
use crate::exec::call::Call;
use crate::exec::connection::{Connection, Resume, Suspension};
use crate::exec::execute::{execute, unknown_command};
use crate::exec::fail::OUT_OF_MEMORY;
use crate::session::batch::{Batch, Request};
use crate::session::pins::{CommandPins, Pin, Pins};
use crate::state::clients::Client;
use crate::state::server::Server;

/// After this much input or output, other connections get their turn.
const TURN: usize = 128 << 10;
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
    TurnOver,
    /// Run again after [`Session::wait`].
    Loading,
    /// Send the output, and close.
    Close,
}

pub struct Session<'s> {
    server: &'s Server,
    connection: Connection<'s>,
    pins: Pins<'s>,
    /// The request at the start of the input, if it is known to be unfinished.
    partial: Option<Partial>,
    skipping: Option<Skip>,
    /// The bytes of input that earlier runs were done with.
    position: u64,
}

impl<'s> Session<'s> {
    pub fn new(server: &'s Server, client: Arc<Client>) -> Self {
        let connection = Connection::new(server, client);
        Self { server, connection, pins: Pins::default(), partial: None, skipping: None, position: 0 }
    }

    /// Runs the requests at the start of `input`, and gives the number of bytes that it is done with.
    /// The next call's input must start with the rest.
    pub fn run(&mut self, input: &[u8], out: &mut Output) -> (usize, Stop) {
        out.protocol = self.connection.protocol;
        let Some(relay) = &mut self.connection.relay else { return self.run_input::<false>(input, out) };
        let (done, stop) = match (relay.begin_run(out), relay.is_closing()) {
            (true, _) => (0, Stop::TurnOver),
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
        self.connection.relay.as_ref().is_some_and(|relay| relay.owes())
    }

    /// For a client that has gone. Its last writes would have run on a lone node, and may not have been sent on yet.
    pub async fn finish_forwarding(&mut self) {
        if let Some(relay) = &mut self.connection.relay {
            relay.finish_unheard().await;
        }
    }

    /// Returns when the command that stopped for a load can run, or earlier replies have come. It is safe to cancel.
    pub async fn wait(&mut self) {
        let server = self.server;
        let pins = &mut self.pins;
        let Connection { suspension, leasing, relay, .. } = &mut self.connection;
        let ready = async {
            match (suspension, &leasing.wait) {
                (Some(suspension), _) => suspension.wait().await,
                (None, Some(lease)) => lease.wait().await,
                (None, None) => wait_for_loads(server, pins).await,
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
        self.connection.leasing.wait.is_some()
    }

    /// Whether it waits in a command such as BLPOP, which must take nothing for a client that has left.
    pub fn is_blocked(&self) -> bool {
        self.connection.suspension.is_some() && self.server.observed.blocked.holds(self.connection.client.id)
    }

    /// The client is not taking its replies, so nothing more is loaded or held for it until it does.
    pub fn forget_loads(&mut self) {
        self.pins.clear();
    }

    /// The client has stopped sending, and is probably gone, so its loads need not keep their places.
    pub fn leave_loads(&mut self) {
        self.pins.leave();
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
        match self.connection.relay.as_mut().filter(|relay| relay.owes()) {
            Some(relay) => relay.refuse(TOO_LARGE),
            None => out.error(TOO_LARGE),
        }
        true
    }

    /// The bytes held for loads under way.
    pub fn memory(&self) -> usize {
        self.pins.memory()
    }

    fn limits(&self) -> Limits {
        let authenticated = self.connection.authenticated || !self.server.has_password();
        Limits { longest_bulk: self.server.longest_bulk(), authenticated }
    }

    #[inline(always)]
    fn is_held_back<const IN_FLEET: bool>(&mut self) -> bool {
        IN_FLEET && self.connection.relay.as_mut().is_some_and(|relay| relay.holds_back())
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
            if *done >= TURN {
                return Ok(Stop::TurnOver);
            }
            let limits = self.limits();
            if limits.authenticated && self.pins.is_empty() {
                let streak = fast_path::run((self.server, &mut self.connection), &input[*done..], out, TURN);
                *done += streak.len;
                match self.settle(out) {
                    _ if streak.next_waits => {
                        return Ok(self.begin_wait(&input[*done..], limits, CommandPins::new()));
                    }
                    Some(stop) => return Ok(stop),
                    None if streak.len > 0 => continue,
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
        let mut batch = Batch::new(self.server);
        if is_wide(&input[*done..]) && !self.admit_wide(input, done, &mut batch, out)? {
            return Ok(None);
        }
        match batch.read::<IN_FLEET>((self.server, &self.connection), &input[*done..], limits) {
            // What ended a batch is met again, once the requests before it have run.
            _ if !batch.requests.is_empty() => {}
            Some(Ok(Parsed::Inline(len, line))) => {
                *words = line;
                batch.args.extend(words.iter().map(Vec::as_slice));
                batch.add::<IN_FLEET>((self.server, &self.connection), 0, len);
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
        let may_pin = self.pins.is_empty()
            && command.is_some_and(|command| command.has(LOADS))
            && self.server.shield.has_sources();
        let key_bytes = size_of::<(Key, Option<&Route>)>() + usize::from(may_pin) * size_of::<Pin>();
        let bytes = args * size_of::<&[u8]>() + keys * key_bytes;
        let Ok(room) = self.server.make_buffer_room(&self.connection.client, bytes) else {
            self.pins.clear();
            out.error(OUT_OF_MEMORY);
            *done += len;
            return Ok(false);
        };
        batch.widen(args, keys, room);
        Ok(true)
    }

    #[inline(always)]
    fn run_batch<const IN_FLEET: bool>(
        &mut self,
        batch: &Batch<'_, 's>,
        input: &[u8],
        done: &mut usize,
        limits: Limits,
        out: &mut Output,
    ) -> Option<Stop> {
        let server = self.server;
        batch.prefetch(server);
        let mut now = server.shield.now();
        server.doctor.sample(&batch.keys, &batch.routes);
        let mut ran = 0;
        let mut last = None;
        let stop = batch.requests.iter().find_map(|request| {
            let before = *done;
            let stop = self.run_request::<IN_FLEET>((batch, request), (input, done), limits, &mut now, out);
            ran += u64::from(*done > before && request.command.is_some());
            last = request.command.or(last);
            stop
        });
        self.connection.client.note_commands(ran, last, now);
        stop
    }

    /// Runs any request. `done` moves past it unless it has to wait.
    #[inline(always)]
    fn run_request<const IN_FLEET: bool>(
        &mut self,
        (batch, request): (&Batch<'_, 's>, &Request),
        (input, done): (&[u8], &mut usize),
        limits: Limits,
        now: &mut u64,
        out: &mut Output,
    ) -> Option<Stop> {
        if self.is_held_back::<IN_FLEET>() {
            return Some(Stop::NeedsInput);
        }
        let server = self.server;
        let args = &batch.args[request.args.clone()];
        let mut pins = CommandPins::new();
        let Some(command) = request.command else {
            *done += request.len;
            if !args.is_empty() {
                self.connection.transaction.spoil();
            }
            return refuse_unknown(server, &mut self.connection, args, out);
        };
        if !self.pins.is_empty() {
            let Some(ready) = self.pins.take_ready(batch.routes_version) else { return Some(Stop::Loading) };
            pins = ready;
        } else if self.awaits_lease() {
            let rest = &input[*done..];
            let position = self.position + *done as u64;
            let Some(answer) = self.connection.leasing.release(args[1], rest, position, limits) else {
                return Some(Stop::Loading);
            };
            pins.push(Pin::Released(answer));
        } else if self.connection.suspension.is_some() {
            match self.connection.suspension.take_if(|suspension| matches!(suspension, Suspension::Over(_))) {
                Some(Suspension::Over(Resume::Again)) => {}
                Some(Suspension::Over(Resume::Preloaded(pinned))) => self.connection.preloaded = Some(pinned),
                Some(Suspension::Over(Resume::Reply(reply))) => {
                    if events::is_answered(&mut self.connection) {
                        out.raw(&reply);
                    }
                    *done += request.len;
                    return None;
                }
                _ => return Some(Stop::Loading),
            }
        }
        let keys = &batch.keys[request.keys.clone()];
        let routes = &batch.routes[request.keys.clone()];
        let connection = &mut self.connection;
        let reply = out.mark();
        let routes_version = batch.routes_version;
        let mut call = Call {
            command,
            args,
            keys,
            routes,
            routes_version,
            pins: &pins,
            out,
            server,
            connection,
            now: *now,
        };
        let has_run = execute(&mut call, limits.authenticated);
        *now = call.now;
        if !has_run {
            if IN_FLEET && self.connection.relay.as_ref().is_some_and(|relay| relay.is_stalled()) {
                self.pins.clear();
                return Some(Stop::NeedsInput);
            }
            return Some(self.begin_wait(&input[*done..], limits, pins));
        }
        drop(pins);
        self.pins.finish_command();
        if IN_FLEET && let Some(relay) = &mut self.connection.relay {
            relay.finish(command, std::mem::take(&mut self.connection.has_changed_source), reply, out);
        }
        *done += request.len;
        let may_be_slow = !command.is_short(args.len()) || server.observed.blocked.has_ready();
        let stop = self.settle(out);
        if may_be_slow && stop.is_none() && *done < input.len() {
            *now = server.shield.now();
        }
        stop
    }

    /// For the request at the start of `input`, which has been tried and must wait.
    fn begin_wait(&mut self, input: &[u8], limits: Limits, pins: CommandPins<'s>) -> Stop {
        if self.awaits_lease() || self.connection.suspension.is_some() {
            // The next run finds out how the wait stands.
            self.pins.clear();
            return Stop::TurnOver;
        }
        self.pins.begin(self.server, &mut self.connection, input, limits, pins);
        Stop::Loading
    }

    /// Does what commands have left to be done once their locks are released.
    #[inline(always)]
    fn settle(&mut self, out: &mut Output) -> Option<Stop> {
        let blocked = &self.server.observed.blocked;
        if blocked.has_ready() {
            blocked.serve(self.server);
        }
        self.connection.client.inbox.deliver(out);
        if std::mem::take(&mut self.connection.has_invalidated) {
            self.pins.clear();
        }
        if self.connection.closing {
            Some(Stop::Close)
        } else {
            (out.len() >= TURN).then_some(Stop::TurnOver)
        }
    }
}

async fn wait_for_loads(server: &Server, pins: &mut Pins<'_>) {
    let budget = server.budget();
    // How long the values are is not known until they come, and they are held until they are sent.
    while budget.limit().is_some() && pins.are_many() {
        if tokio::time::timeout(WATCH_PERIOD, pins.wait()).await.is_ok() {
            break;
        }
        if server.shield.arrived_bytes() > server.clients_share() {
            let most = server.shield.sources().iter().map(|source| source.values_at_once()).min();
            pins.shed(most.unwrap_or(0));
        }
    }
    pins.wait().await;
}

#[cold]
fn refuse_unknown(
    server: &Server,
    connection: &mut Connection,
    args: &[&[u8]],
    out: &mut Output,
) -> Option<Stop> {
    let name = args.first()?;
    // A web page can make a browser post commands to a local port. Its request line gives it away.
    if name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:") {
        return Some(Stop::Close);
    }
    server.diagnostics.tally.count_error(None, true, "ERR");
    if events::is_answered(connection) {
        out.error(&unknown_command(args));
    }
    None
}
