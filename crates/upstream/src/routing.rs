//! Which server gets a request, and when.
//!
//! A client's requests for one slot form a queue, and run in order even while the slot moves. All that are under way
//! are on one connection. One that has been redirected, or that might have to be sent again, goes alone.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidewall_resp::{Output, Reply};
use tokio::time::Instant;

use crate::address::{Address, redirected};
use crate::request::{Role, Target, UpstreamRequest, aborted, backend_down, encode_reply, error_reply};
use crate::upstream::{RequestEntry, Upstream};

/// How long a request is redirected or tried again before its client is told.
const RETRY_TIMEOUT: Duration = Duration::from_secs(2);
/// Comes before each attempt but the first two redirections.
const PAUSE: Duration = Duration::from_millis(10);

/// A client's requests for one slot that are under way.
pub struct SlotQueue {
    address: Address,
    requests: usize,
    is_exclusive: bool,
}

/// How a request is sent again after MOVED, ASK or TRYAGAIN.
pub struct Retry {
    /// None after TRYAGAIN.
    redirection: Option<Redirection>,
    attempts: usize,
    since: Instant,
    not_before: Instant,
}

struct Redirection {
    address: Address,
    /// It came from ASK, so ASKING must be sent first.
    is_asking: bool,
}

/// Whether the client's WATCH holds in the shared Redis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    None,
    /// On the connection of that number.
    On(u64),
    Lost,
}

impl Watch {
    pub fn follow(&mut self, entry: &RequestEntry, response: Reply) {
        *self = match (entry.request.role, entry.connection.map(Self::On)) {
            (Role::Watches, Some(watch))
                if response.error().is_none() && [Self::None, watch].contains(self) =>
            {
                watch
            }
            (Role::Watches, _) => Self::Lost,
            (Role::Unwatches | Role::Commits, _) => Self::None,
            _ => *self,
        };
    }
}

impl Upstream<'_> {
    /// Puts on their connections the requests that may go. Gives the time at which more may, if that is all they need.
    pub fn dispatch(&mut self) -> Option<Instant> {
        let mut waiting_slots = HashSet::new();
        let mut retry_at = None::<Instant>;
        for id in std::mem::take(&mut self.unsent) {
            let entry = &self.requests[&id];
            let slot = entry.request.slot();
            let pause =
                entry.retry.as_ref().map(|retry| retry.not_before).filter(|&time| time > Instant::now());
            retry_at = retry_at.into_iter().chain(pause).min();
            if pause.is_some() || slot.is_some_and(|slot| waiting_slots.contains(&slot)) || !self.try_send(id)
            {
                waiting_slots.extend(slot);
                self.unsent.insert(id);
            }
        }
        retry_at
    }

    /// Says whether the request has been sent, or has failed.
    fn try_send(&mut self, id: u64) -> bool {
        let request = &mut self.requests.get_mut(&id).expect("it is unsent").request;
        // Holding a pipeline up would cost more than the text does.
        if self.unanswered > 1 || request.slot().is_none() {
            request.abbreviation = None;
        }
        let RequestEntry { request, retry, .. } = &self.requests[&id];
        let (address, is_asking) =
            match (retry.as_ref().and_then(|retry| retry.redirection.as_ref()), &request.target) {
                (Some(Redirection { address, is_asking }), _) => (Some(address), *is_asking),
                (None, Target::Slot(slot)) => (self.topology.owner_of(*slot).or(self.topology.home()), false),
                (None, Target::Home) => (self.topology.home(), false),
                (None, Target::Server(address)) => (Some(address), false),
            };
        let slot = request.slot();
        let must_be_first = retry.is_some() || request.role == Role::Commits;
        let queue = slot.and_then(|slot| self.slot_queues.get(&slot));
        if queue.is_some_and(|queue| must_be_first || queue.is_exclusive || Some(&queue.address) != address) {
            return false;
        }
        let is_exclusive = retry.is_some() || request.has_several_keys || request.abbreviation.is_some();
        let address = match self.admit(request, address) {
            Ok(address) => address,
            Err(response) => {
                self.complete(id, response);
                return true;
            }
        };
        let index = self.connection_to(&address);
        let connection = &mut self.connections[index];
        let entry = self.requests.get_mut(&id).expect("it was just read");
        connection.send(self.redis, id, &entry.request, is_asking);
        entry.connection = Some(connection.number);
        if is_asking && entry.request.state.caching == Some(true) {
            // Its keys will not be tracked. This follows the reply.
            self.invalidate_all();
        }
        if let Some(slot) = slot {
            let queue =
                self.slot_queues.entry(slot).or_insert(SlotQueue { address, requests: 0, is_exclusive });
            queue.requests += 1;
            queue.is_exclusive = is_exclusive;
        }
        true
    }

    /// Gives the request's response if it is not to be sent.
    fn admit(&self, request: &UpstreamRequest, address: Option<&Address>) -> Result<Address, Vec<u8>> {
        let address = address
            .ok_or_else(|| backend_down(self.topology.failure.as_deref().unwrap_or("not yet found")))?;
        if self.topology.primary(address).is_some_and(|primary| primary.is_silent.load(Relaxed)) {
            return Err(backend_down(format_args!("{address}: it does not answer")));
        }
        let is_watching = self
            .connections
            .iter()
            .any(|connection| connection.address == *address && self.watch == Watch::On(connection.number));
        if request.role == Role::Commits && !is_watching {
            // A watched key may have changed unseen.
            return Err(encode_reply(request.state.protocol, Output::null_array));
        }
        Ok(Arc::clone(address))
    }

    pub fn leave_slot_queue(&mut self, id: u64) {
        let Some(slot) = self.requests[&id].request.slot() else { return };
        let queue = self.slot_queues.get_mut(&slot).expect("the request was sent");
        queue.requests -= 1;
        if queue.requests == 0 {
            self.slot_queues.remove(&slot);
        }
    }

    /// Takes a reply from the connection at that index: as the request's response, or as a reason to send it again.
    pub fn handle_response(&mut self, id: u64, connection: usize, response: Vec<u8>) {
        let entry = self.requests.get_mut(&id).expect("a request is kept until it is answered");
        let refusal = entry.refusal.take().filter(|_| response.starts_with(b"-EXECABORT"));
        let Some(text) = Reply(refusal.as_ref().unwrap_or(&response)).error() else {
            return self.complete(id, response);
        };
        let text = String::from_utf8_lossy(text).into_owned();
        let from = &self.connections[connection].address;
        let slot = entry.request.slot().filter(|_| self.redis.is_cluster);
        let may_retry = entry.retry.as_ref().is_none_or(|retry| retry.since.elapsed() < RETRY_TIMEOUT);
        let redirection = match text.split(' ').collect::<Vec<_>>()[..] {
            [kind @ ("MOVED" | "ASK"), its_slot, target]
                if slot.is_some() && its_slot.parse().ok() == slot =>
            {
                if kind == "MOVED" {
                    self.redis.refresh_topology();
                }
                if !may_retry {
                    return self.complete(id, backend_down(format_args!("no server takes slot {its_slot}")));
                }
                Some(Redirection { address: redirected(from, target), is_asking: kind == "ASK" })
            }
            // A script that has run may give an error with this code too.
            ["NOSCRIPT", "No", "matching", ..] if entry.request.abbreviation.is_some() => {
                entry.request.abbreviation = None;
                entry.connection = None;
                self.unsent.insert(id);
                return;
            }
            ["TRYAGAIN", ..] if slot.is_some() && may_retry && !entry.request.returns_tryagain => None,
            ["CLUSTERDOWN" | "MASTERDOWN" | "LOADING" | "READONLY", ..] => {
                self.redis.refresh_topology();
                let response = backend_down(format_args!("{from}: {text}"));
                return self.complete(id, response);
            }
            _ if refusal.is_some() => return self.complete(id, error_reply(&aborted(&text))),
            _ => return self.complete(id, response),
        };
        let now = Instant::now();
        let (attempts, since) = entry.retry.as_ref().map_or((0, now), |retry| (retry.attempts, retry.since));
        let not_before = if redirection.is_some() && attempts < 2 { now } else { now + PAUSE };
        entry.retry = Some(Box::new(Retry { redirection, attempts: attempts + 1, since, not_before }));
        entry.connection = None;
        self.unsent.insert(id);
    }
}
