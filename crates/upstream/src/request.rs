//! A request for the shared Redis, with all that is needed to send it there or somewhere else.

use std::fmt::Display;

use bytes::Bytes;
use tidewall_resp::{Output, Protocol};

use crate::address::Address;

#[derive(Clone)]
pub enum Target {
    Slot(u16),
    /// See [`Topology::home`](crate::Topology::home).
    Home,
    Server(Address),
}

/// What a request does to its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    Blocks,
    Watches,
    Unwatches,
    /// A transaction that must run where its keys are watched, or not at all.
    Commits,
    Subscribes,
    Unsubscribes,
}

/// The state of the client's connection that a request must run in.
#[derive(Clone, Copy, Default)]
pub struct ConnectionState {
    pub db: usize,
    pub protocol: Protocol,
    /// CLIENT CACHING came before it, with yes or no.
    pub caching: Option<bool>,
}

#[derive(Clone)]
pub struct UpstreamRequest {
    pub target: Target,
    /// As it is sent.
    pub bytes: Bytes,
    /// For an EVAL, the same as an EVALSHA. It is tried first if the client has no other request under way.
    pub abbreviation: Option<Bytes>,
    pub state: ConnectionState,
    pub role: Role,
    /// For a transaction: the commands before EXEC, and the highest database that it selects.
    pub queued: usize,
    pub highest_db: usize,
    /// While its slot moves, it may be told to try again though a later request for one of its keys runs.
    pub has_several_keys: bool,
    /// TRYAGAIN is given to the sender, and the request is not sent again.
    pub returns_tryagain: bool,
}

impl UpstreamRequest {
    pub fn new(target: Target, state: ConnectionState, bytes: Bytes) -> Self {
        Self {
            target,
            bytes,
            abbreviation: None,
            state,
            role: Role::Plain,
            queued: 0,
            highest_db: 0,
            has_several_keys: false,
            returns_tryagain: false,
        }
    }

    pub fn slot(&self) -> Option<u16> {
        if let Target::Slot(slot) = self.target { Some(slot) } else { None }
    }
}

pub fn encode_request<A: AsRef<[u8]>>(args: impl AsRef<[A]>) -> Bytes {
    let args = args.as_ref();
    let encode = |out: &mut Output| {
        out.reserve(32 + args.iter().map(|argument| argument.as_ref().len() + 16).sum::<usize>());
        out.array(args.len());
        for argument in args {
            out.bulk(argument);
        }
    };
    encode_reply(Protocol::Resp2, encode).into()
}

pub fn encode_reply(protocol: Protocol, write: impl FnOnce(&mut Output)) -> Vec<u8> {
    let mut out = Output::default();
    out.protocol = protocol;
    write(&mut out);
    out.take_bytes()
}

pub fn error_reply(text: &str) -> Vec<u8> {
    encode_reply(Protocol::Resp2, |out| out.error(text))
}

/// The error of a blocking command that has taken nothing when the server stops.
pub const UNBLOCKED_BY_STOP: &str = "UNBLOCKED the server is shutting down";

pub(crate) fn backend_down(cause: impl Display) -> Vec<u8> {
    error_reply(&format!("BACKENDDOWN the shared Redis is not available: {cause}"))
}

/// The error text for a transaction that did not run.
pub fn aborted(cause: &str) -> String {
    format!("EXECABORT Transaction discarded because of: {}", cause.trim_start_matches("ERR "))
}
