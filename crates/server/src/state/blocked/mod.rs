//! Clients that wait for a list or a sorted set to have something.
//!
//! Whoever fills such a key then runs the waiting commands for their clients, oldest first, before its own next
//! command. Each runs under the locks of its own keys, which is also what keeps two threads from serving one client.

mod waiter;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tidewall_shield::internal::Route;
use tidewall_store::{Key, Kind, Purpose};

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
    by_key: HashMap<Place, VecDeque<Arc<Waiter>>>,
    by_client: HashMap<u64, Arc<Waiter>>,
    /// Awaited keys that have been written.
    ready: VecDeque<Place>,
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
    pub(crate) async fn reply(&self) -> Vec<u8> {
        self.waiter.reply().await
    }
}

impl Drop for BlockedClient {
    fn drop(&mut self) {
        self.waiter.abandon();
        self.observed.blocked.queues.lock().leave(&self.waiter);
    }
}

fn places(request: &Request) -> impl Iterator<Item = Place> {
    request.keys[..request.awaited].iter().map(|name| (request.db, name.clone()))
}

impl Queues {
    fn join(&mut self, waiter: &Arc<Waiter>) {
        self.by_client.insert(waiter.request.client.id, Arc::clone(waiter));
        for place in places(&waiter.request) {
            self.by_key.entry(place).or_default().push_back(Arc::clone(waiter));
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
            let Entry::Occupied(mut queue) = self.by_key.entry(place) else { continue };
            if let Some(position) = queue.get().iter().position(|queued| Arc::ptr_eq(queued, waiter)) {
                queue.get_mut().remove(position);
            }
            if queue.get().is_empty() {
                queue.remove();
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

    fn next_ready(&self) -> Option<Place> {
        let mut queues = self.queues.lock();
        self.has_ready.store(queues.ready.len() > 1, Relaxed);
        queues.ready.pop_front()
    }

    fn first(&self, place: &Place, kind: Kind) -> Option<Arc<Waiter>> {
        self.queues.lock().by_key.get(place)?.iter().find(|waiter| waiter.request.kind == kind).cloned()
    }
}
