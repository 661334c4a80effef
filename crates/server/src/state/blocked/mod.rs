//! Clients that wait for a list, a sorted set or a stream to have something.
//!
//! Whoever fills such a key then runs the waiting commands for their clients, oldest first, before its own next
//! command. Each runs under the locks of its own keys, which is also what keeps two threads from serving one client.

mod awaited;
mod waiter;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tidewall_shield::internal::Route;
use tidewall_store::{Key, Purpose};

pub(crate) use self::awaited::Awaited;
use self::waiter::Waiter;
pub(crate) use self::waiter::{BlockedCommand, Request};
pub use self::waiter::{SharedSocket, SocketLoan};
use crate::state::observed::Observed;
use crate::state::server::Server;

/// A database and a name. The key's space may change in a reload, while a client waits.
type Place = (usize, Vec<u8>);

#[derive(Default)]
pub(crate) struct Blocked {
    queues: Mutex<Queues>,
    has_ready: AtomicBool,
}

#[derive(Default)]
struct Queues {
    by_key: HashMap<Place, Queue>,
    by_client: HashMap<u64, Arc<Waiter>>,
    /// Awaited keys that have been written.
    ready: VecDeque<Place>,
}

#[derive(Default)]
struct Queue {
    /// Oldest first, and each once.
    waiters: VecDeque<Arc<Waiter>>,
    /// How many of them stop waiting when the key goes.
    ending_with_key: usize,
}

/// A client's place in the queues, which it leaves when this is dropped.
pub(crate) struct BlockedClient {
    observed: Arc<Observed>,
    waiter: Arc<Waiter>,
}

impl BlockedClient {
    /// The caller holds the keys' locks, so no write is missed. `bytes` is what the request takes.
    pub(crate) fn new(server: &Server, request: Request, bytes: usize) -> Self {
        let charge = server.budget().charge(Purpose::Clients, bytes);
        let waiter = Arc::new(Waiter::new(request, server.shield.store().interest(), charge));
        server.observed.blocked.queues.lock().join(&waiter);
        Self { observed: Arc::clone(&server.observed), waiter }
    }

    pub(crate) fn lend(&self, socket: Arc<dyn SharedSocket>) -> SocketLoan {
        self.waiter.lend(socket)
    }

    /// Waits for the command's reply, or that of its timeout. It is safe to cancel.
    pub(crate) async fn reply(&self, server: &Server) -> Vec<u8> {
        loop {
            match self.waiter.reply().await {
                Some(reply) => return reply,
                None => self.observed.blocked.serve(server),
            }
        }
    }
}

impl Drop for BlockedClient {
    fn drop(&mut self) {
        self.waiter.abandon();
        self.observed.blocked.queues.lock().leave(&self.waiter);
    }
}

fn places(request: &Request) -> impl Iterator<Item = Place> {
    request.keys[..request.awaited_keys].iter().map(|name| (request.db, name.clone()))
}

impl Queues {
    fn join(&mut self, waiter: &Arc<Waiter>) {
        self.by_client.insert(waiter.request.client.id, Arc::clone(waiter));
        for place in places(&waiter.request) {
            let queue = self.by_key.entry(place).or_default();
            if !queue.waiters.back().is_some_and(|last| Arc::ptr_eq(last, waiter)) {
                queue.waiters.push_back(Arc::clone(waiter));
                queue.ending_with_key += usize::from(waiter.request.awaited.ends_with_key());
            }
        }
    }

    /// Does nothing if it has left already.
    fn leave(&mut self, waiter: &Arc<Waiter>) {
        let client = waiter.request.client.id;
        if !self.by_client.get(&client).is_some_and(|known| Arc::ptr_eq(known, waiter)) {
            return;
        }
        self.by_client.remove(&client);
        for place in places(&waiter.request) {
            let Entry::Occupied(mut entry) = self.by_key.entry(place) else { continue };
            let queue = entry.get_mut();
            if let Some(position) = queue.waiters.iter().position(|queued| Arc::ptr_eq(queued, waiter)) {
                queue.waiters.remove(position);
                queue.ending_with_key -= usize::from(waiter.request.awaited.ends_with_key());
            }
            if queue.waiters.is_empty() {
                entry.remove();
            }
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

    /// Hears that a key is gone. No command need follow an expiry or an eviction, so the waiters are roused to serve
    /// themselves.
    pub(crate) fn note_loss(&self, db: impl FnOnce() -> Option<usize>, key: &[u8]) {
        let Queues { by_key, ready, .. } = &mut *self.queues.lock();
        if by_key.is_empty() {
            return;
        }
        let Some(place) = db().map(|db| (db, key.to_vec())) else { return };
        let Some(queue) = by_key.get(&place).filter(|queue| queue.ending_with_key > 0) else { return };
        ready.push_back(place);
        self.has_ready.store(true, Relaxed);
        for waiter in queue.waiters.iter().filter(|waiter| waiter.request.awaited.ends_with_key()) {
            waiter.rouse();
        }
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
            let Some(waiter) = self.first(place, locked.peek(&keys[0])) else { return };
            let is_locked = |other: &Vec<u8>| other == name || locked.holds(&store.key(database, other));
            if !waiter.request.keys.iter().all(is_locked) {
                next = Some(waiter);
                continue;
            }
            self.queues.lock().leave(&waiter);
            // What was taken for a client that is being closed would be lost.
            if !waiter.request.client.is_closing()
                && waiter.answer(|out| waiter.request.command.run(server, &mut locked, out))
            {
                drop(locked);
                waiter.deliver();
            }
        }
    }

    /// Ends a client's wait as a timeout does, or with an error. Says whether it was waiting.
    pub(crate) fn unblock(&self, client: u64, error: Option<&str>) -> bool {
        let Some(waiter) = self.queues.lock().by_client.get(&client).cloned() else { return false };
        let was_waiting = waiter.answer(|out| match error {
            Some(error) => out.error(error),
            None => (waiter.request.on_timeout)(out),
        });
        if was_waiting {
            self.queues.lock().leave(&waiter);
            waiter.deliver();
        }
        was_waiting
    }

    /// How many keys are awaited.
    pub(crate) fn keys(&self) -> usize {
        self.queues.lock().by_key.len()
    }

    /// How many of them have a client that stops waiting when the key goes.
    pub(crate) fn keys_awaited_until_lost(&self) -> usize {
        self.queues.lock().by_key.values().filter(|queue| queue.ending_with_key > 0).count()
    }

    fn next_ready(&self) -> Option<Place> {
        let mut queues = self.queues.lock();
        self.has_ready.store(queues.ready.len() > 1, Relaxed);
        queues.ready.pop_front()
    }

    /// The oldest waiter whose wait ends now that the key holds `entry`.
    fn first(&self, place: &Place, entry: Option<tidewall_store::Entry>) -> Option<Arc<Waiter>> {
        let queues = self.queues.lock();
        let queue = queues.by_key.get(place).filter(|queue| entry.is_some() || queue.ending_with_key > 0)?;
        let is_served = |Request { keys, awaited, .. }: &Request| {
            awaited.is_met(entry, (0..keys.len()).filter(|&index| keys[index] == place.1))
        };
        queue.waiters.iter().find(|waiter| is_served(&waiter.request)).cloned()
    }
}
