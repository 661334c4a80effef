//! Commands that wait for a list or a sorted set to have something.
//!
//! Whoever fills such a key then runs the waiting commands for their clients, oldest first, before its own
//! next command.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_resp::{Output, Protocol, parse_double};
use tidewall_shield::Route;
use tidewall_store::{Charge, Interest, Kind, Purpose};
use tokio::sync::Notify;

use crate::access::{self, ClientAccess};
use crate::diagnostics;
use crate::exec::atomic::{Pinned, with_call};
use crate::exec::call::Call;
use crate::exec::command::Command;
use crate::exec::connection::{Connection, Resume};
use crate::exec::execute::run;
use crate::exec::fail::{Done, Fail};
use crate::state::clients::Client;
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

struct Waiter {
    client: Arc<Client>,
    access: ClientAccess,
    db: usize,
    protocol: Protocol,
    command: &'static Command,
    args: Vec<Vec<u8>>,
    kind: Kind,
    on_timeout: fn(&mut Output),
    /// The reply, once there is one. It is empty after the client has taken it or left.
    reply: Mutex<Option<Vec<u8>>>,
    answered: Notify,
}

/// Takes a waiter out of the queues, however its wait ends.
struct Queued<'s> {
    blocked: &'s Blocked,
    waiter: Arc<Waiter>,
    places: Vec<Place>,
    _interest: Interest,
    _charge: Charge,
}

/// A blocking command's timeout, in seconds; `None` is for ever.
pub(crate) fn timeout(argument: &[u8]) -> Result<Option<Duration>, Fail> {
    match parse_double(argument) {
        None => Err(Fail::fixed("ERR timeout is not a float or out of range")),
        Some(..0.0) => Err(Fail::fixed("ERR timeout is negative")),
        Some(9e15..) => Err(Fail::fixed("ERR timeout is out of range")),
        Some(seconds) => Ok((seconds > 0.0).then(|| Duration::from_secs_f64(seconds))),
    }
}

impl Call<'_, '_> {
    /// Waits until one of the first `keys` keys holds a collection of `kind`, and then runs the command again.
    /// Call it under their locks, having found them all empty. A transaction or a script times out at once.
    pub(crate) fn block(
        &mut self,
        keys: usize,
        kind: Kind,
        timeout: Option<Duration>,
        on_timeout: fn(&mut Output),
    ) -> Done {
        if self.connection.is_atomic() {
            on_timeout(self.out);
            return Ok(());
        }
        let blocked = &self.server.observed.blocked;
        let connection = &mut *self.connection;
        let waiter = Arc::new(Waiter {
            client: Arc::clone(&connection.client),
            access: connection.access.clone(),
            db: connection.db,
            protocol: connection.protocol,
            command: self.command,
            args: self.args.iter().map(|argument| argument.to_vec()).collect(),
            kind,
            on_timeout,
            reply: Mutex::new(None),
            answered: Notify::new(),
        });
        let places: Vec<Place> =
            self.keys[..keys].iter().map(|key| (connection.db, key.bytes().to_vec())).collect();
        // A key is held as an argument, as a place and in its queue.
        let bytes = self.args.iter().map(|argument| 3 * (argument.len() + 64)).sum();
        let charge = self.server.budget().charge(Purpose::Clients, bytes);
        let mut queues = blocked.queues.lock();
        queues.by_client.insert(waiter.client.id, Arc::clone(&waiter));
        places
            .iter()
            .for_each(|place| queues.by_key.entry(place.clone()).or_default().push_back(waiter.clone()));
        let queued = Queued {
            blocked,
            waiter,
            places,
            _interest: self.server.shield.store().interest(),
            _charge: charge,
        };
        Err(connection.suspend(async move {
            let queued = queued;
            let endless = Duration::MAX;
            let _ = tokio::time::timeout(timeout.unwrap_or(endless), queued.waiter.answered.notified()).await;
            queued.waiter.answer(queued.waiter.on_timeout);
            Resume::Reply(queued.waiter.reply.lock().replace(Vec::new()).unwrap_or_default())
        }))
    }
}

impl Waiter {
    /// Gives the reply that `write` makes, unless there is one already.
    fn answer(&self, write: impl FnOnce(&mut Output)) -> bool {
        let mut reply = self.reply.lock();
        if reply.is_some() {
            return false;
        }
        let mut out = Output::default();
        out.protocol = self.protocol;
        write(&mut out);
        *reply = Some(out.take_bytes());
        self.answered.notify_one();
        true
    }

    fn run(&self, server: &Server, out: &mut Output) {
        let mut connection = Connection::new(server, Arc::clone(&self.client));
        connection.space = server.shield.store().database(self.db).expect("the client chose it");
        connection.db = self.db;
        connection.protocol = self.protocol;
        connection.access = self.access.clone();
        let args: Vec<&[u8]> = self.args.iter().map(Vec::as_slice).collect();
        let mark = out.begin_reply(usize::MAX);
        let done =
            with_call((server, &mut connection, server.shield.now()), self.command, &args, out, |call| {
                // The rules may have changed during the wait.
                access::check(call).inspect_err(|fail| {
                    if let Fail::Error(text) = fail {
                        diagnostics::refused(call, text);
                    }
                })?;
                call.connection.pinned = Some(Pinned::default());
                run(call, mark)
            });
        if let Err(Fail::Error(text)) = done {
            out.rewind(mark);
            out.error(&text);
        }
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.waiter.reply.lock().get_or_insert_default();
        let mut queues = self.blocked.queues.lock();
        queues.by_client.remove(&self.waiter.client.id);
        self.places.iter().for_each(|place| queues.leave(place, &self.waiter));
    }
}

impl Queues {
    fn leave(&mut self, place: &Place, waiter: &Arc<Waiter>) {
        let Some(queue) = self.by_key.get_mut(place) else { return };
        if let Some(at) = queue.iter().position(|queued| Arc::ptr_eq(queued, waiter)) {
            queue.remove(at);
        }
        if queue.is_empty() {
            self.by_key.remove(place);
        }
    }
}

impl Blocked {
    /// Hears that a key was written or, with `None`, that any key of the database may have been.
    pub(crate) fn note(&self, db: impl FnOnce() -> Option<usize>, key: Option<&[u8]>) {
        let Queues { by_key, ready, .. } = &mut *self.queues.lock();
        if by_key.is_empty() {
            return;
        }
        let Some(db) = db() else { return };
        match key.map(|key| (db, key.to_vec())) {
            Some(place) => {
                ready.extend(Some(place).filter(|at| by_key.contains_key(at) && ready.back() != Some(at)))
            }
            None => ready.extend(by_key.keys().filter(|(of, _)| *of == db).cloned()),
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
        let store = server.shield.store();
        // The script's own client comes here when it is done.
        if server.is_script_slow() {
            return;
        }
        let _exclusive = store.exclusively();
        while let Some(place) = self.next_ready() {
            let (db, name) = &place;
            let space = server.shield.route(*db, name).map(Route::space).or(store.database(*db));
            let key = store.key(space.expect("the client chose the database"), name);
            while let Some(kind) =
                { store.lock(&[key], server.shield.now()).peek(&key).and_then(|at| at.kind()) }
                && let Some(waiter) = self.take_first(&place, kind)
            {
                // What was taken for a client that is being closed would be lost.
                if !waiter.client.is_closing() {
                    waiter.answer(|out| waiter.run(server, out));
                }
            }
        }
    }

    /// Ends a client's wait as a timeout does, or with an error. Says whether it was waiting.
    pub(crate) fn unblock(&self, client: u64, error: Option<&str>) -> bool {
        let Some(waiter) = self.queues.lock().by_client.get(&client).cloned() else { return false };
        waiter.answer(|out| match error {
            Some(error) => out.error(error),
            None => (waiter.on_timeout)(out),
        })
    }

    pub(crate) fn holds(&self, client: u64) -> bool {
        self.queues.lock().by_client.contains_key(&client)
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

    fn take_first(&self, place: &Place, kind: Kind) -> Option<Arc<Waiter>> {
        let mut queues = self.queues.lock();
        let waiter = queues.by_key.get(place)?.iter().find(|waiter| waiter.kind == kind).cloned()?;
        queues.leave(place, &waiter);
        Some(waiter)
    }
}
