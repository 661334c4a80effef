//! Clients that wait for a list or a sorted set to have something.
//!
//! Whoever fills such a key then runs the waiting commands for their clients, oldest first, before its own next
//! command. Each runs under the locks of its own keys, which is also what keeps two threads from serving one client.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tidewall_resp::{Output, Protocol};
use tidewall_shield::internal::Route;
use tidewall_store::{Charge, Interest, Key, Kind, Locked, Purpose};
use tokio::sync::Notify;

use crate::state::clients::Client;
use crate::state::observed::Observed;
use crate::state::server::Server;

/// A database and a name. The key's space may change in a reload, while a client waits.
type Place = (usize, Vec<u8>);

pub(crate) trait BlockedCommand: Send + Sync {
    /// Writes the command's reply. `locked` holds all of its keys.
    fn run<'s>(&self, server: &'s Server, locked: &mut Locked<'s>, out: &mut Output);
}

pub(crate) struct Request {
    pub client: Arc<Client>,
    pub protocol: Protocol,
    pub db: usize,
    /// All that the command names, of which it waits for the first `awaited`.
    pub keys: Vec<Vec<u8>>,
    pub awaited: usize,
    pub kind: Kind,
    pub timeout: Option<Duration>,
    pub on_timeout: fn(&mut Output),
    pub command: Box<dyn BlockedCommand>,
}

struct Waiter {
    request: Request,
    /// The reply, once there is one. It is empty after the client has taken it or left.
    reply: Mutex<Option<Vec<u8>>>,
    answered: Notify,
}

#[derive(Default)]
pub(crate) struct Blocked {
    queues: Mutex<Queues>,
    has_ready: AtomicBool,
}

#[derive(Default)]
struct Queues {
    by_key: HashMap<Place, VecDeque<Arc<Waiter>>>,
    by_client: HashMap<u64, Arc<Waiter>>,
    /// Awaited keys that have been written.
    ready: VecDeque<Place>,
}

/// A client's place in the queues, which it leaves when this is dropped.
pub(crate) struct BlockedClient {
    observed: Arc<Observed>,
    waiter: Arc<Waiter>,
    _interest: Interest,
    _charge: Charge,
}

impl BlockedClient {
    /// The caller holds the keys' locks, so no write is missed. `bytes` is what the request takes.
    pub(crate) fn new(server: &Server, request: Request, bytes: usize) -> Self {
        let waiter = Arc::new(Waiter { request, reply: Mutex::new(None), answered: Notify::new() });
        let mut queues = server.observed.blocked.queues.lock();
        queues.by_client.insert(waiter.request.client.id, Arc::clone(&waiter));
        for place in waiter.places() {
            queues.by_key.entry(place).or_default().push_back(Arc::clone(&waiter));
        }
        Self {
            observed: Arc::clone(&server.observed),
            waiter,
            _interest: server.shield.store().interest(),
            _charge: server.budget().charge(Purpose::Clients, bytes),
        }
    }

    /// Waits for the command's reply, or that of its timeout.
    pub(crate) async fn reply(&self) -> Vec<u8> {
        let waiter = &self.waiter;
        match waiter.request.timeout {
            Some(timeout) => _ = tokio::time::timeout(timeout, waiter.answered.notified()).await,
            None => waiter.answered.notified().await,
        }
        waiter.answer(waiter.request.on_timeout);
        waiter.reply.lock().replace(Vec::new()).unwrap_or_default()
    }
}

impl Drop for BlockedClient {
    fn drop(&mut self) {
        self.waiter.reply.lock().get_or_insert_default();
        let mut queues = self.observed.blocked.queues.lock();
        queues.by_client.remove(&self.waiter.request.client.id);
        for place in self.waiter.places() {
            queues.leave(&place, &self.waiter);
        }
    }
}

impl Waiter {
    fn places(&self) -> impl Iterator<Item = Place> {
        self.request.keys[..self.request.awaited].iter().map(|name| (self.request.db, name.clone()))
    }

    /// Gives the reply that `write` makes, unless there is one already.
    fn answer(&self, write: impl FnOnce(&mut Output)) -> bool {
        let mut reply = self.reply.lock();
        if reply.is_some() {
            return false;
        }
        let mut out = Output::default();
        out.protocol = self.request.protocol;
        write(&mut out);
        *reply = Some(out.take_bytes());
        self.answered.notify_one();
        true
    }
}

impl Queues {
    fn leave(&mut self, place: &Place, waiter: &Arc<Waiter>) {
        let Some(queue) = self.by_key.get_mut(place) else { return };
        if let Some(position) = queue.iter().position(|queued| Arc::ptr_eq(queued, waiter)) {
            queue.remove(position);
        }
        if queue.is_empty() {
            self.by_key.remove(place);
        }
    }
}

impl Blocked {
    /// Hears that a key was written or, with `None`, that any key of the database may have been.
    pub(crate) fn note_write(&self, db: impl FnOnce() -> Option<usize>, key: Option<&[u8]>) {
        let Queues { by_key, ready, .. } = &mut *self.queues.lock();
        if by_key.is_empty() {
            return;
        }
        let Some(db) = db() else { return };
        match key {
            Some(key) => {
                let place = (db, key.to_vec());
                if by_key.contains_key(&place) && ready.back() != Some(&place) {
                    ready.push_back(place);
                }
            }
            None => ready.extend(by_key.keys().filter(|place| place.0 == db).cloned()),
        }
        self.has_ready.store(!ready.is_empty(), Relaxed);
    }

    #[inline(always)]
    pub(crate) fn has_ready(&self) -> bool {
        self.has_ready.load(Relaxed)
    }

    /// Runs the waiting commands whose keys now have something. No lock may be held.
    #[cold]
    pub(crate) fn serve(&self, server: &Server) {
        // The script's own client comes here when it is done.
        if server.is_script_slow() {
            return;
        }
        while let Some(place) = self.next_ready() {
            self.serve_key(server, &place);
        }
    }

    fn serve_key(&self, server: &Server, place: &Place) {
        let shield = &server.shield;
        let store = shield.store();
        let (db, name) = place;
        let database = store.database(*db).expect("the client chose the database");
        // The client whose other keys must be locked too, once it is known to be next.
        let mut next: Option<Arc<Waiter>> = None;
        loop {
            let routes = shield.routes();
            let locate = |name| store.key(routes.route(*db, name).map_or(database, Route::space), name);
            let candidate = next.take();
            let others = candidate.iter().flat_map(|waiter| &waiter.request.keys);
            let keys: SmallVec<[Key; 4]> =
                std::iter::once(name).chain(others).map(|name| locate(name)).collect();
            let mut locked = store.lock(&keys, shield.now());
            if routes.version() != shield.routes_version() {
                continue;
            }
            let Some(kind) = locked.peek(&keys[0]).and_then(|entry| entry.kind()) else { return };
            let Some(waiter) = self.first(place, kind) else { return };
            let is_locked = |other: &Vec<u8>| other == name || locked.holds(&store.key(database, other));
            if !waiter.request.keys.iter().all(is_locked) {
                next = Some(waiter);
                continue;
            }
            self.queues.lock().leave(place, &waiter);
            // What was taken for a client that is being closed would be lost.
            if !waiter.request.client.is_closing() {
                waiter.answer(|out| waiter.request.command.run(server, &mut locked, out));
            }
        }
    }

    /// Ends a client's wait as a timeout does, or with an error. Says whether it was waiting.
    pub(crate) fn unblock(&self, client: u64, error: Option<&str>) -> bool {
        let Some(waiter) = self.queues.lock().by_client.get(&client).cloned() else { return false };
        waiter.answer(|out| match error {
            Some(error) => out.error(error),
            None => (waiter.request.on_timeout)(out),
        })
    }

    /// How many keys are awaited.
    pub(crate) fn keys(&self) -> usize {
        self.queues.lock().by_key.len()
    }

    fn next_ready(&self) -> Option<Place> {
        let mut queues = self.queues.lock();
        self.has_ready.store(queues.ready.len() > 1, Relaxed);
        queues.ready.pop_front()
    }

    fn first(&self, place: &Place, kind: Kind) -> Option<Arc<Waiter>> {
        self.queues.lock().by_key.get(place)?.iter().find(|waiter| waiter.request.kind == kind).cloned()
    }
}
