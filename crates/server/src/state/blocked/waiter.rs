//! One blocked command, and how its reply reaches the client.
//!
//! Waking the client's thread costs more than the command does. So a connection with nothing else to do lends its
//! socket, and the thread that makes the reply also sends it. The connection then sleeps until the client's next request.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidewall_resp::{Output, Protocol};
use tidewall_store::{Charge, Interest, Locked};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::awaited::Awaited;
use crate::state::clients::Client;
use crate::state::server::Server;

pub(crate) trait BlockedCommand: Send + Sync {
    /// Writes the command's reply. `locked` holds all of its keys.
    fn run<'s>(&self, server: &'s Server, locked: &mut Locked<'s>, out: &mut Output);
}

pub(crate) struct Request {
    pub client: Arc<Client>,
    pub protocol: Protocol,
    pub db: usize,
    /// All that the command names, of which it waits for the first `awaited_keys`.
    pub keys: Vec<Vec<u8>>,
    pub awaited_keys: usize,
    pub awaited: Awaited,
    pub timeout: Option<Duration>,
    pub on_timeout: fn(&mut Output),
    pub command: Box<dyn BlockedCommand>,
}

/// A client's socket, which any thread may write to.
pub trait SharedSocket: Send + Sync {
    /// Sends what it can without waiting, and gives the number of bytes.
    fn try_send(&self, bytes: &[u8]) -> usize;
}

pub(super) struct Waiter {
    pub request: Request,
    deadline: Option<Instant>,
    state: Mutex<State>,
    answered: Notify,
}

struct State {
    /// What is yet to be sent of the reply, once there is one. It is empty after the client has taken it or left.
    reply: Option<Vec<u8>>,
    /// Present while the connection has lent it.
    socket: Option<Arc<dyn SharedSocket>>,
    /// The bytes that were sent through it.
    sent: usize,
    /// Given up with the reply, since the connection may sleep on for long.
    held: Option<(Interest, Charge)>,
}

/// While this lives, the connection must not write to its socket.
pub struct SocketLoan(Arc<Waiter>);

impl Drop for SocketLoan {
    fn drop(&mut self) {
        let waiter = &self.0;
        let mut state = waiter.state.lock();
        state.socket = None;
        waiter.request.client.note_traffic(0, std::mem::take(&mut state.sent));
        if state.reply.is_some() {
            waiter.answered.notify_one();
        }
    }
}

impl Waiter {
    pub(super) fn new(request: Request, interest: Interest, charge: Charge) -> Self {
        let deadline = request.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let state = State { reply: None, socket: None, sent: 0, held: Some((interest, charge)) };
        Self { request, deadline, state: Mutex::new(state), answered: Notify::new() }
    }

    pub(super) fn lend(self: &Arc<Self>, socket: Arc<dyn SharedSocket>) -> SocketLoan {
        self.state.lock().socket = Some(socket);
        SocketLoan(Arc::clone(self))
    }

    /// Keeps the reply that `write` makes, unless there is one already. Follow it with [`deliver`](Self::deliver).
    pub(super) fn answer(&self, write: impl FnOnce(&mut Output)) -> bool {
        let mut state = self.state.lock();
        if state.reply.is_some() {
            return false;
        }
        let mut out = Output::default();
        out.protocol = self.request.protocol;
        write(&mut out);
        state.reply = Some(out.take_bytes());
        state.held = None;
        true
    }

    /// Sends the reply, or wakes the connection to do so. It may make a system call, so no shard should be held.
    pub(super) fn deliver(&self) {
        let client = &self.request.client;
        let State { reply, socket, sent, .. } = &mut *self.state.lock();
        // Pushes that came before the reply must be sent before it.
        if let Some(socket) = socket.take().filter(|_| !client.has_pushes())
            && let Some(reply) = reply
        {
            client.note_loading(false);
            *sent = socket.try_send(reply);
            *reply = reply.split_off(*sent);
            if reply.is_empty() {
                return;
            }
        }
        self.answered.notify_one();
    }

    /// Waits for what is yet to be sent of the command's reply, or of its timeout's. Gives nothing if it was only
    /// [roused](Self::rouse). It is safe to cancel.
    pub(super) async fn reply(&self) -> Option<Vec<u8>> {
        let notified = self.answered.notified();
        match self.deadline {
            None => notified.await,
            Some(deadline) => {
                if timeout_at(deadline, notified).await.is_err() {
                    self.answer(self.request.on_timeout);
                }
            }
        }
        self.state.lock().reply.as_mut().map(std::mem::take)
    }

    /// Wakes the connection, though there is no reply yet.
    pub(super) fn rouse(&self) {
        self.answered.notify_one();
    }

    /// The client has left, so nothing may be taken for it.
    pub(super) fn abandon(&self) {
        self.state.lock().reply.get_or_insert_default();
    }
}
