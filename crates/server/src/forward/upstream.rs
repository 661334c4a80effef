//! One client's errands, and the lines that carry them. It moves only while the client's task polls it.
//!
//! An errand is sent again only after a reply that says it did not run. When a line fails, so does all that is on it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tidewall_resp::Reply;
use tidewall_store::{Charge, Purpose};
use tokio::sync::watch;
use tokio::time::{Instant, Sleep, sleep_until};

use super::errand::{Errand, Role, Target, backend_down};
use super::fleet::{Address, Fleet, Map};
use super::line::{Event, Line, TrackingOptions};
use super::pubsub;
use super::routing::{Detour, Lane, Watch};
use super::wire::LARGE;
use crate::state::clients::Client;
use crate::state::server::Server;

/// Past this much in requests or in replies, a client's commands pause. Further replies stay with Redis.
pub(super) const BACKLOG: usize = 256 << 10;
const MOST_UNANSWERED: usize = 1024;
/// How often lines are checked for silence.
const TICK: Duration = Duration::from_millis(500);
const BYTES_PER_ERRAND: usize = 2 * size_of::<Progress>();
const BYTES_PER_LINE: usize = 2 << 10;

pub(super) struct Progress {
    pub errand: Errand,
    /// The number of the line that it is on.
    pub line: Option<u64>,
    pub detour: Option<Box<Detour>>,
    /// The first error that a transaction's commands got.
    pub refusal: Option<Vec<u8>>,
    answer: Option<Vec<u8>>,
    is_wanted: bool,
}

pub(super) struct Upstream<'s> {
    pub server: &'s Server,
    pub fleet: &'s Fleet,
    pub client: Arc<Client>,
    pub map: Arc<Map>,
    maps: watch::Receiver<Arc<Map>>,
    pub lines: Vec<Line<'s>>,
    pub errands: BTreeMap<u64, Progress>,
    pub unsent: BTreeSet<u64>,
    /// For each slot that has errands under way.
    pub lanes: HashMap<u16, Lane>,
    pub watch: Watch,
    /// For errands and lines alike.
    last_number: u64,
    unanswered: usize,
    request_bytes: usize,
    /// Of answers and messages that have not been taken.
    pub reply_bytes: usize,
    /// The errand whose answer is needed next, and who needs it.
    awaited: Option<(u64, Waker)>,
    pub messages: Vec<Vec<u8>>,
    tracking: Option<TrackingOptions>,
    /// Changes may have gone unreported since a line that tracked was lost.
    has_missed_changes: bool,
    /// A subscription is gone, or the client has left while it was blocked. It must be closed.
    pub is_lost: bool,
    pub is_leaving: bool,
    /// What the client's relay holds, which is charged here too.
    pub relay_bytes: usize,
    timer: Option<Pin<Box<Sleep>>>,
    charge: Charge,
}

#[derive(Clone)]
pub(super) struct Courier<'s>(Arc<Mutex<Upstream<'s>>>);

/// Gives an errand's reply, as it is on the wire. The errand runs even if this is dropped.
pub(super) struct Ticket<'s> {
    courier: Courier<'s>,
    id: u64,
}

impl<'s> Courier<'s> {
    pub(super) fn new(server: &'s Server, fleet: &'s Fleet, client: Arc<Client>) -> Self {
        let maps = fleet.map.subscribe();
        let map = Arc::clone(&maps.borrow());
        Self(Arc::new(Mutex::new(Upstream {
            server,
            fleet,
            client,
            map,
            maps,
            lines: Vec::new(),
            errands: BTreeMap::new(),
            unsent: BTreeSet::new(),
            lanes: HashMap::new(),
            watch: Watch::None,
            last_number: 0,
            unanswered: 0,
            request_bytes: 0,
            reply_bytes: 0,
            awaited: None,
            messages: Vec::new(),
            tracking: None,
            has_missed_changes: false,
            is_lost: false,
            is_leaving: false,
            relay_bytes: 0,
            timer: None,
            charge: server.budget().charge(Purpose::Clients, 0),
        })))
    }

    /// Only the client's own task takes it.
    pub(super) fn lock(&self) -> MutexGuard<'_, Upstream<'s>> {
        self.0.lock()
    }

    pub(super) fn send(&self, mut errand: Errand) -> Ticket<'s> {
        let mut upstream = self.lock();
        if !upstream.fleet.is_cluster {
            errand.to = Target::Slot(0);
            errand.has_several_keys = false;
        }
        let id = upstream.next_number();
        upstream.unanswered += 1;
        upstream.request_bytes += errand.request.len();
        upstream.unsent.insert(id);
        let progress =
            Progress { errand, line: None, detour: None, refusal: None, answer: None, is_wanted: true };
        upstream.errands.insert(id, progress);
        Ticket { courier: self.clone(), id }
    }
}

impl Future for Ticket<'_> {
    type Output = Vec<u8>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Vec<u8>> {
        let mut upstream = self.courier.lock();
        if upstream.errands[&self.id].answer.is_none() {
            upstream.awaited = Some((self.id, cx.waker().clone()));
            return Poll::Pending;
        }
        Poll::Ready(upstream.forget(self.id))
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut upstream = self.courier.lock();
        match upstream.errands.get_mut(&self.id) {
            Some(Progress { answer: None, is_wanted, .. }) => *is_wanted = false,
            Some(_) => _ = upstream.forget(self.id),
            None => {}
        }
    }
}

impl<'s> Upstream<'s> {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn forget(&mut self, id: u64) -> Vec<u8> {
        let answer = self.errands.remove(&id).and_then(|progress| progress.answer).unwrap_or_default();
        self.reply_bytes -= answer.capacity();
        answer
    }

    pub(super) fn has_room(&self) -> bool {
        self.unanswered < MOST_UNANSWERED && self.request_bytes.max(self.reply_bytes) < BACKLOG
    }

    pub(super) fn answer(&mut self, id: u64, answer: Vec<u8>) {
        let progress = self.errands.get_mut(&id).expect("an errand is kept until it is answered");
        self.watch.follow(progress, Reply(&answer));
        if progress.errand.role == Role::Blocks {
            self.client.note_blocked(None);
            self.is_lost |= self.is_leaving && answer.starts_with(b"-BACKENDDOWN");
        }
        self.unanswered -= 1;
        self.request_bytes -= std::mem::take(&mut progress.errand.request).len();
        self.reply_bytes += answer.capacity();
        progress.answer = Some(answer);
        if !progress.is_wanted {
            self.forget(id);
        }
        if let Some((_, waker)) = self.awaited.take_if(|(awaited, _)| *awaited == id) {
            waker.wake();
        }
    }

    /// The place of the line to a server, which is opened if there is none.
    pub(super) fn line_to(&mut self, address: &Address) -> usize {
        if let Some(at) = self.lines.iter().position(|line| line.address == *address) {
            return at;
        }
        let context = (self.server, self.fleet);
        let primary = self.map.primary(address).cloned();
        let mut line = Line::new(context, self.next_number(), Arc::clone(address), primary);
        line.track(context, self.tracking.clone());
        self.lines.push(line);
        self.lines.len() - 1
    }

    pub(super) fn track(&mut self, options: Option<TrackingOptions>) {
        self.lines.iter_mut().for_each(|line| line.track((self.server, self.fleet), options.clone()));
        self.tracking = options;
        self.has_missed_changes = false;
    }

    pub(super) fn is_broadcasting(&self) -> bool {
        self.tracking.as_ref().is_some_and(|options| options.first().is_some_and(|first| first == b"bcast"))
    }

    /// Tells a client that tracks keys to forget all that it has cached.
    pub(super) fn invalidate_all(&self) {
        self.server.observed.events.tracking.pass_on(self.client.id, None);
    }

    fn fail(&mut self, at: usize, cause: impl Display) {
        let line = self.lines.swap_remove(at);
        self.is_lost |= line.has_subscribed;
        // While the tier is down each attempt fails anew, and only a line that was in use can have been relied on.
        if line.tracking.is_some() && !std::mem::replace(&mut self.has_missed_changes, true) {
            self.invalidate_all();
        }
        if self.watch == Watch::On(line.number) {
            self.watch = Watch::Lost;
        }
        if !line.is_idle() {
            self.fleet.doubted.notify_one();
        }
        let place = format!("{}: ", line.address);
        let cause = cause.to_string();
        let reply = backend_down(format_args!("{place}{}", cause.trim_start_matches(&place)));
        for id in line.errands() {
            self.leave_lane(id);
            self.answer(id, reply.clone());
        }
    }

    fn follow_map(&mut self) {
        if self.maps.has_changed().unwrap_or(false) {
            let map = Arc::clone(&self.maps.borrow_and_update());
            // Channels may now belong elsewhere, and a new primary reports nothing to anybody.
            if !map.addresses().eq(self.map.addresses()) && !self.map.primaries.is_empty() {
                self.is_lost |= self.lines.iter().any(|line| line.has_subscribed);
                self.has_missed_changes |= self.is_broadcasting();
                self.is_broadcasting().then(|| self.invalidate_all());
            }
            for line in &mut self.lines {
                line.primary = map.primary(&line.address).cloned().or(line.primary.take());
            }
            self.map = map;
        }
        let is_retired = |line: &Line, map: &Map| {
            (line.is_idle() || line.is_blocked())
                && line.primary.is_some()
                && map.primary(&line.address).is_none()
        };
        while let Some(at) = self.lines.iter().position(|line| is_retired(line, &self.map)) {
            self.fail(at, "it is no longer a primary");
        }
    }

    /// Reads and writes until nothing more can be done.
    pub(super) fn poll(&mut self, cx: &mut Context) {
        self.follow_map();
        loop {
            // Reading comes first, so that a line that the server has closed gets no request.
            self.read(cx);
            if let Some(timer) = self.timer.take_if(|timer| timer.as_mut().poll(cx).is_ready()) {
                self.tick(timer.deadline());
            }
            let retry_at = self.dispatch();
            let mut at = 0;
            let lines = self.lines.len();
            while let Some(line) = self.lines.get_mut(at) {
                match line.poll_write(cx, self.is_leaving) {
                    Ok(()) => at += 1,
                    Err(error) => self.fail(at, error),
                }
            }
            // A line that has just opened is yet to be read, and a failure may have freed a lane.
            if !self.read(cx) && self.lines.len() == lines && self.set_timer(cx, retry_at) {
                break;
            }
        }
        self.account();
    }

    /// Says whether anything happened.
    fn read(&mut self, cx: &mut Context) -> bool {
        let mut at = 0;
        let mut events = Vec::new();
        let mut has_moved = false;
        while let Some(line) = self.lines.get_mut(at) {
            let awaited = self.awaited.as_ref().and_then(|(id, _)| self.errands.get(id));
            let takes_replies = self.reply_bytes < BACKLOG
                || awaited.is_some_and(|awaited| awaited.line.is_none_or(|number| number == line.number));
            let has_room = &mut |bytes| self.server.make_buffer_room(&self.client, bytes).is_ok();
            let read = line.poll_read(cx, self.fleet, takes_replies, &mut events, has_room);
            if line.memory() > LARGE {
                self.account();
            }
            events.drain(..).for_each(|event| self.take(at, event));
            has_moved |= !matches!(read, Ok(false));
            match read {
                Ok(has_read) => at += usize::from(!has_read),
                Err(error) => self.fail(at, error),
            }
        }
        has_moved
    }

    fn take(&mut self, line: usize, event: Event) {
        match event {
            Event::Answer(id, answer) => {
                // Whatever it has read since the loss is tracked again, and must be given up at the next.
                self.has_missed_changes = false;
                self.leave_lane(id);
                self.judge(id, line, answer);
            }
            Event::Refusal(id, refusal) => {
                self.errands.get_mut(&id).map(|progress| progress.refusal.get_or_insert(refusal));
            }
            Event::Blocked(id) => self.client.note_blocked(Some((Arc::clone(&self.lines[line].address), id))),
            Event::Message(message) if pubsub::is_hidden(self.fleet, Reply(&message)) => {}
            Event::Message(message) => {
                self.reply_bytes += message.capacity();
                self.messages.push(message);
            }
            Event::Invalidation(push) => {
                let Some(keys) = Reply(&push).items().nth(1) else { return };
                if keys.is_null() {
                    return self.invalidate_all();
                }
                let keys = keys.items().filter_map(Reply::text).filter(|key| !self.fleet.owns(key));
                self.server.observed.events.tracking.pass_on(self.client.id, Some(&keys.collect::<Vec<_>>()));
            }
        }
    }

    /// It runs only when the timer has fired, by when the runtime has also looked at the sockets.
    fn tick(&mut self, due: Instant) {
        let mut at = 0;
        let now = Instant::now();
        // The client's task was held up, as by a slow script, and its requests may not even have been written.
        if now > due + TICK {
            self.lines.iter_mut().for_each(|line| line.excuse_silence(now));
        }
        while let Some(line) = self.lines.get_mut(at) {
            match line.check_pulse(now) {
                Ok(()) => at += 1,
                Err(error) => self.fail(at, error),
            }
        }
        // Broadcasts are owed though the client reads nothing.
        if self.is_broadcasting() {
            let map = Arc::clone(&self.map);
            let answering = map.primaries.iter().filter(|primary| !primary.is_silent.load(Relaxed));
            answering.for_each(|primary| _ = self.line_to(&primary.address));
        }
    }

    /// Says whether the time is yet to come.
    fn set_timer(&mut self, cx: &mut Context, retry_at: Option<Instant>) -> bool {
        let is_watchful = |line: &Line| !line.is_idle() || line.is_listening();
        if self.timer.is_none() && (self.is_broadcasting() || self.lines.iter().any(is_watchful)) {
            self.timer = Some(Box::pin(sleep_until(Instant::now() + TICK)));
        }
        if let Some(at) = retry_at.filter(|&at| self.timer.as_ref().is_none_or(|timer| at < timer.deadline()))
        {
            self.timer = Some(Box::pin(sleep_until(at)));
        }
        self.timer.as_mut().is_none_or(|timer| timer.as_mut().poll(cx).is_pending())
    }

    pub(super) fn account(&mut self) {
        if self.errands.is_empty() {
            self.lanes.shrink_to(4);
        }
        let lines: usize = self.lines.iter().map(|line| BYTES_PER_LINE + line.memory()).sum();
        let errands = self.errands.len() * BYTES_PER_ERRAND + self.request_bytes + self.reply_bytes;
        self.charge.set(lines + errands + self.relay_bytes);
        self.client.relayed_bytes.store(self.charge.bytes(), Relaxed);
    }
}
