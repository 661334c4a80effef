//! One client's requests, and the connections that carry them. It moves only while the client's task polls it.
//!
//! A request is sent again only after a reply that says it did not run. When a connection fails, so do all
//! of its requests.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tidewall_resp::Reply;
use tidewall_store::{Charge, Purpose};
use tokio::sync::watch;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::address::Address;
use crate::connection::{Event, ServerConnection, TrackingOptions};
use crate::host::Client;
use crate::request::{Role, Target, UNBLOCKED_BY_STOP, UpstreamRequest, backend_down, error_reply};
use crate::routing::{Retry, SlotQueue, Watch};
use crate::shared_redis::SharedRedis;
use crate::topology::Topology;
use crate::wire::LARGE;

/// Past this much in requests or in replies, a client's commands pause. Further replies stay with Redis.
pub const BACKLOG: usize = 256 << 10;
const MAX_UNANSWERED: usize = 1024;
/// How often connections are checked for silence.
const TICK: Duration = Duration::from_millis(500);
const BYTES_PER_REQUEST: usize = 2 * size_of::<RequestEntry>();
const BYTES_PER_CONNECTION: usize = 2 << 10;

pub struct RequestEntry {
    pub request: UpstreamRequest,
    /// The number of the connection that it is on.
    pub connection: Option<u64>,
    pub retry: Option<Box<Retry>>,
    /// The first error that a transaction's commands got.
    pub refusal: Option<Vec<u8>>,
    response: Option<Vec<u8>>,
    is_wanted: bool,
}

pub struct Upstream<'s> {
    pub redis: &'s SharedRedis,
    pub client: Arc<dyn Client<'s> + 's>,
    pub topology: Arc<Topology>,
    topologies: watch::Receiver<Arc<Topology>>,
    pub connections: Vec<ServerConnection<'s>>,
    pub requests: BTreeMap<u64, RequestEntry>,
    pub unsent: BTreeSet<u64>,
    /// For each slot that has requests under way.
    pub slot_queues: HashMap<u16, SlotQueue>,
    pub watch: Watch,
    /// For requests and connections alike.
    last_number: u64,
    pub requests_sent: u64,
    pub unanswered: usize,
    request_bytes: usize,
    /// Of answers and messages that have not been taken.
    pub reply_bytes: usize,
    /// The request whose answer is needed next, and who needs it.
    awaited: Option<(u64, Waker)>,
    pub messages: Vec<Vec<u8>>,
    tracking: Option<TrackingOptions>,
    /// Changes may have gone unreported since a connection that tracked was lost.
    has_missed_changes: bool,
    /// A subscription is gone, or the client has left while it was blocked. It must be closed.
    pub is_lost: bool,
    pub is_leaving: bool,
    /// Blocked commands are ended as for a client that is leaving, but are answered.
    pub is_stopping: bool,
    /// What the client's relay holds, which is charged here too.
    pub relay_bytes: usize,
    timer: Option<Pin<Box<Sleep>>>,
    charge: Charge,
}

impl<'s> Upstream<'s> {
    pub fn new(redis: &'s SharedRedis, client: Arc<dyn Client<'s> + 's>) -> Self {
        let topologies = redis.topology.subscribe();
        let topology = Arc::clone(&topologies.borrow());
        Self {
            redis,
            topology,
            topologies,
            connections: Vec::new(),
            requests: BTreeMap::new(),
            unsent: BTreeSet::new(),
            slot_queues: HashMap::new(),
            watch: Watch::None,
            last_number: 0,
            requests_sent: 0,
            unanswered: 0,
            request_bytes: 0,
            reply_bytes: 0,
            awaited: None,
            messages: Vec::new(),
            tracking: None,
            has_missed_changes: false,
            is_lost: false,
            is_leaving: false,
            is_stopping: false,
            relay_bytes: 0,
            timer: None,
            charge: client.budget().charge(Purpose::Clients, 0),
            client,
        }
    }

    /// Queues a request, and gives its id. It is written at the next poll.
    pub fn enqueue(&mut self, mut request: UpstreamRequest) -> u64 {
        if !self.redis.is_cluster {
            request.target = Target::Slot(0);
            request.has_several_keys = false;
        }
        let id = self.next_number();
        self.requests_sent += 1;
        self.unanswered += 1;
        self.request_bytes += request.bytes.len();
        self.unsent.insert(id);
        let entry = RequestEntry {
            request,
            connection: None,
            retry: None,
            refusal: None,
            response: None,
            is_wanted: true,
        };
        self.requests.insert(id, entry);
        id
    }

    pub fn poll_response(&mut self, id: u64, cx: &mut Context) -> Poll<Vec<u8>> {
        if self.requests[&id].response.is_none() {
            self.awaited = Some((id, cx.waker().clone()));
            return Poll::Pending;
        }
        Poll::Ready(self.forget(id))
    }

    /// Drops a request's response, now or when it comes.
    pub fn discard_response(&mut self, id: u64) {
        match self.requests.get_mut(&id) {
            Some(RequestEntry { response: None, is_wanted, .. }) => *is_wanted = false,
            Some(_) => _ = self.forget(id),
            None => {}
        }
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn forget(&mut self, id: u64) -> Vec<u8> {
        let response = self.requests.remove(&id).and_then(|entry| entry.response).unwrap_or_default();
        self.reply_bytes -= response.capacity();
        response
    }

    pub fn has_room(&self) -> bool {
        self.unanswered < MAX_UNANSWERED && self.request_bytes.max(self.reply_bytes) < BACKLOG
    }

    pub fn complete(&mut self, id: u64, mut response: Vec<u8>) {
        let entry = self.requests.get_mut(&id).expect("a request is kept until it is answered");
        self.watch.follow(entry, Reply(&response));
        if entry.request.role == Role::Blocks {
            self.client.set_blocked(None);
            let has_failed = response.starts_with(b"-BACKENDDOWN");
            self.is_lost |= self.is_leaving && has_failed;
            if self.is_stopping && has_failed {
                response = error_reply(UNBLOCKED_BY_STOP);
            }
        }
        self.unanswered -= 1;
        self.request_bytes -= std::mem::take(&mut entry.request.bytes).len();
        self.reply_bytes += response.capacity();
        entry.response = Some(response);
        if !entry.is_wanted {
            self.forget(id);
        }
        if let Some((_, waker)) = self.awaited.take_if(|(awaited, _)| *awaited == id) {
            waker.wake();
        }
    }

    /// The index of the connection to a server, which is opened if there is none.
    pub fn connection_to(&mut self, address: &Address) -> usize {
        if let Some(index) = self.connections.iter().position(|connection| connection.address == *address) {
            return index;
        }

        let primary = self.topology.primary(address).cloned();
        let number = self.next_number();
        let mut connection =
            ServerConnection::new(self.redis, &*self.client, number, Arc::clone(address), primary);
        connection.track(self.redis, &*self.client, self.tracking.clone());
        self.connections.push(connection);
        self.connections.len() - 1
    }

    pub fn track(&mut self, options: Option<TrackingOptions>) {
        for connection in &mut self.connections {
            connection.track(self.redis, &*self.client, options.clone());
        }
        self.tracking = options;
        self.has_missed_changes = false;
    }

    pub fn is_broadcasting(&self) -> bool {
        self.tracking.as_ref().is_some_and(|options| options.first().is_some_and(|first| first == b"bcast"))
    }

    /// Tells a client that tracks keys to forget all that it has cached.
    pub fn invalidate_all(&self) {
        self.client.invalidate(None);
    }

    fn fail(&mut self, index: usize, cause: impl Display) {
        let connection = self.connections.swap_remove(index);
        self.is_lost |= connection.has_subscribed;
        // While the shared Redis is down each new connection fails too. The client is told only once, until it has
        // read something again.
        if connection.tracking.is_some() && !std::mem::replace(&mut self.has_missed_changes, true) {
            self.invalidate_all();
        }
        if self.watch == Watch::On(connection.number) {
            self.watch = Watch::Lost;
        }
        if !connection.is_idle() {
            self.redis.refresh_topology();
        }
        let prefix = format!("{}: ", connection.address);
        let cause = cause.to_string();
        let reply = backend_down(format_args!("{prefix}{}", cause.trim_start_matches(&prefix)));
        for id in connection.requests() {
            self.leave_slot_queue(id);
            self.complete(id, reply.clone());
        }
    }

    fn follow_topology(&mut self) {
        if self.topologies.has_changed().unwrap_or(false) {
            let topology = Arc::clone(&self.topologies.borrow_and_update());
            // Channels may now belong elsewhere, and a new primary reports nothing to anybody.
            if !topology.addresses().eq(self.topology.addresses()) && !self.topology.primaries.is_empty() {
                self.is_lost |= self.connections.iter().any(|connection| connection.has_subscribed);
                self.has_missed_changes |= self.is_broadcasting();
                if self.is_broadcasting() {
                    self.invalidate_all();
                }
            }
            for connection in &mut self.connections {
                connection.primary =
                    topology.primary(&connection.address).cloned().or(connection.primary.take());
            }
            self.topology = topology;
        }
        let is_retired = |connection: &ServerConnection, topology: &Topology| {
            (connection.is_idle() || connection.is_blocked())
                && connection.primary.is_some()
                && topology.primary(&connection.address).is_none()
        };
        while let Some(index) =
            self.connections.iter().position(|connection| is_retired(connection, &self.topology))
        {
            self.fail(index, "it is no longer a primary");
        }
    }

    /// Reads and writes until nothing more can be done.
    pub fn poll(&mut self, cx: &mut Context) {
        self.follow_topology();
        loop {
            // Reading comes first, so that a connection that the server has closed gets no request.
            self.read(cx);
            if let Some(timer) = self.timer.take_if(|timer| timer.as_mut().poll(cx).is_ready()) {
                self.tick(timer.deadline());
            }
            let retry_at = self.dispatch();
            let mut index = 0;
            let connections = self.connections.len();
            while let Some(connection) = self.connections.get_mut(index) {
                match connection.poll_write(cx, self.is_leaving || self.is_stopping) {
                    Ok(()) => index += 1,
                    Err(error) => self.fail(index, error),
                }
            }
            // A connection that has just opened is yet to be read, and a failure may have freed a queue.
            if !self.read(cx) && self.connections.len() == connections && self.set_timer(cx, retry_at) {
                break;
            }
        }
        self.account();
    }

    /// Says whether anything happened.
    fn read(&mut self, cx: &mut Context) -> bool {
        let mut index = 0;
        let mut events = Vec::new();
        let mut has_moved = false;
        while let Some(connection) = self.connections.get_mut(index) {
            let awaited = self.awaited.as_ref().and_then(|(id, _)| self.requests.get(id));
            let takes_replies = self.reply_bytes < BACKLOG
                || awaited.is_some_and(|awaited| {
                    awaited.connection.is_none_or(|number| number == connection.number)
                });
            let has_room = &mut |bytes| self.client.make_room(bytes);
            let read = connection.poll_read(cx, self.redis, takes_replies, &mut events, has_room);
            if connection.memory() > LARGE {
                self.account();
            }
            for event in events.drain(..) {
                self.handle_event(index, event);
            }
            has_moved |= !matches!(read, Ok(false));
            match read {
                Ok(has_read) => index += usize::from(!has_read),
                Err(error) => self.fail(index, error),
            }
        }
        has_moved
    }

    fn handle_event(&mut self, connection: usize, event: Event) {
        match event {
            Event::Response(id, response) => {
                // Whatever it has read since the loss is tracked again, and must be given up at the next.
                self.has_missed_changes = false;
                self.leave_slot_queue(id);
                self.handle_response(id, connection, response);
            }
            Event::Refusal(id, refusal) => {
                if let Some(entry) = self.requests.get_mut(&id) {
                    entry.refusal.get_or_insert(refusal);
                }
            }
            Event::Blocked(id) => {
                self.client.set_blocked(Some((Arc::clone(&self.connections[connection].address), id)))
            }
            Event::Message(message) if self.redis.is_own_message(Reply(&message)) => {}
            Event::Message(message) => {
                self.reply_bytes += message.capacity();
                self.messages.push(message);
            }
            Event::Invalidation(push) => {
                let Some(keys) = Reply(&push).items().nth(1) else { return };
                if keys.is_null() {
                    return self.invalidate_all();
                }
                let keys = keys.items().filter_map(Reply::text).filter(|key| !self.redis.owns(key));
                self.client.invalidate(Some(&keys.collect::<Vec<_>>()));
            }
        }
    }

    /// It runs only when the timer has fired, by when the runtime has also looked at the sockets.
    fn tick(&mut self, due: Instant) {
        let mut index = 0;
        let now = Instant::now();
        // The client's task was held up, as by a slow script, and its requests may not even have been written.
        if now > due + TICK {
            for connection in &mut self.connections {
                connection.restart_timeout(now);
            }
        }
        while let Some(connection) = self.connections.get_mut(index) {
            match connection.check_liveness(now) {
                Ok(()) => index += 1,
                Err(error) => self.fail(index, error),
            }
        }
        // In broadcast mode each primary must report changes, even if the client sends it no request.
        if self.is_broadcasting() {
            let topology = Arc::clone(&self.topology);
            let answering = topology.primaries.iter().filter(|primary| !primary.is_silent.load(Relaxed));
            for primary in answering {
                self.connection_to(&primary.address);
            }
        }
    }

    /// Says whether the timer is still pending.
    fn set_timer(&mut self, cx: &mut Context, retry_at: Option<Instant>) -> bool {
        let needs_timer = |connection: &ServerConnection| !connection.is_idle() || connection.is_listening();
        if self.timer.is_none() && (self.is_broadcasting() || self.connections.iter().any(needs_timer)) {
            self.timer = Some(Box::pin(sleep_until(Instant::now() + TICK)));
        }
        if let Some(time) =
            retry_at.filter(|&time| self.timer.as_ref().is_none_or(|timer| time < timer.deadline()))
        {
            self.timer = Some(Box::pin(sleep_until(time)));
        }
        self.timer.as_mut().is_none_or(|timer| timer.as_mut().poll(cx).is_pending())
    }

    pub fn account(&mut self) {
        if self.requests.is_empty() {
            self.slot_queues.shrink_to(4);
        }
        let connections: usize =
            self.connections.iter().map(|connection| BYTES_PER_CONNECTION + connection.memory()).sum();
        let requests = self.requests.len() * BYTES_PER_REQUEST + self.request_bytes + self.reply_bytes;
        self.charge.set(connections + requests + self.relay_bytes);
        self.client.set_relayed_bytes(self.charge.bytes());
    }
}
