//! The wait that the request at the start of a session's input is in.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tidewall_resp::{Output, Parsed, parse};
use tidewall_shield::internal::{Barrier, LeaseWait};
use tidewall_shield::{Shield, SyncError};

use super::pending_loads::{CommandPins, PendingLoads};
use super::{Place, Session, Stop};
use crate::exec::hooks::replies::ReplyMode;
use crate::exec::pin::Pin;
use crate::exec::wait::{Resume, Wait, Waiting};
use crate::state::blocked::{BlockedClient, SharedSocket, SocketLoan};
use crate::state::server::Server;

/// How often a long run of loads is checked for the memory that it holds.
const WATCH_PERIOD: Duration = Duration::from_millis(5);

/// A request that waits for its keys' loads has none of these: see [`PendingLoads`].
pub(super) enum Suspended<'s> {
    Lease(LeaseWait),
    /// In a command such as BLPOP.
    Blocked {
        client: Box<BlockedClient>,
        request_len: usize,
    },
    Event(Waiting<'s>),
    Over(Resume),
}

impl<'s> Suspended<'s> {
    pub(super) fn at_barriers(barriers: &[Arc<Barrier>]) -> Self {
        let passes: Vec<_> = barriers.iter().map(|barrier| barrier.pass()).collect();
        Self::Event(Box::pin(async move {
            for pass in passes {
                pass.await;
            }
            Resume::Again
        }))
    }

    pub(super) fn in_sync(shield: &'s Shield, origin: Option<String>) -> Self {
        Self::Event(Box::pin(async move {
            match shield.sync(origin.as_deref()).await {
                Ok(()) => Resume::ok(),
                Err(SyncError::Origin(cause)) => Resume::error(&format!("ORIGINDOWN {cause}")),
                Err(unknown @ SyncError::UnknownOrigin(_)) => Resume::error(&format!("ERR {unknown}")),
                Err(refusal) => Resume::error(&format!("ERR {refusal}; TW.SYNC needs follow-changes = true")),
            }
        }))
    }

    /// It is safe to cancel.
    pub(super) async fn wait(&mut self, server: &Server) {
        match self {
            Self::Lease(lease) => lease.wait().await,
            Self::Blocked { client, .. } => *self = Self::Over(Resume::Reply(client.reply(server).await)),
            Self::Event(waiting) => *self = Self::Over(waiting.await),
            Self::Over(_) => {}
        }
    }
}

impl Session<'_> {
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

    /// For a request that has been tried with `pins` and must wait.
    pub(super) fn begin_wait(&mut self, wait: Wait, place: Place, pins: CommandPins) -> Stop {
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
    pub(super) fn end_wait(
        &mut self,
        args: &[&[u8]],
        place: Place,
        pins: &mut CommandPins,
        out: &mut Output,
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
            Some(Suspended::Over(Resume::Part { bytes, rest })) => {
                out.adopt(bytes);
                self.suspended = Some(Suspended::Event(rest));
                return Err(Stop::Yield);
            }
            Some(Suspended::Over(Resume::Last(reply))) => {
                self.connection.closing = true;
                return Ok(Some(reply));
            }
            Some(Suspended::Over(Resume::Preloaded(values))) => self.connection.preloaded = Some(values),
            Some(Suspended::Over(Resume::Answered(answer))) => self.connection.answer = Some(answer),
            _ => {}
        }
        Ok(None)
    }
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
