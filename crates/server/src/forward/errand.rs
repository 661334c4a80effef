//! A request for the shared Redis, with all that is needed to send it there or somewhere else.

use std::fmt::Display;

use bytes::Bytes;
use tidewall_resp::{Output, Protocol};

use super::fleet::Address;

#[derive(Clone)]
pub(super) enum Target {
    Slot(u16),
    /// See [`Map::home`](super::fleet::Map::home).
    Home,
    Server(Address),
}

/// What a request does to its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    Blocks,
    Watches,
    Unwatches,
    /// A transaction that must run where its keys are watched, or not at all.
    Commits,
    Subscribes,
    Unsubscribes,
}

/// What a request takes from the client's connection.
#[derive(Clone, Copy, Default)]
pub(super) struct Manner {
    pub db: usize,
    pub protocol: Protocol,
    /// CLIENT CACHING came before it, with yes or no.
    pub caching: Option<bool>,
}

#[derive(Clone)]
pub(super) struct Errand {
    pub to: Target,
    pub request: Bytes,
    pub manner: Manner,
    pub role: Role,
    /// For a transaction: the commands before EXEC, and the highest database that it selects.
    pub queued: usize,
    pub highest_db: usize,
    /// While its slot moves, it may be told to try again though a later request for one of its keys runs.
    pub has_several_keys: bool,
    /// TRYAGAIN is its answer.
    pub is_impatient: bool,
}

impl Errand {
    pub(super) fn new(to: Target, manner: Manner, request: Bytes) -> Self {
        let (queued, highest_db, has_several_keys, is_impatient) = Default::default();
        Self { to, request, manner, role: Role::Plain, queued, highest_db, has_several_keys, is_impatient }
    }

    pub(super) fn slot(&self) -> Option<u16> {
        if let Target::Slot(slot) = self.to { Some(slot) } else { None }
    }
}

pub(super) fn request<A: AsRef<[u8]>>(args: impl AsRef<[A]>) -> Bytes {
    let args = args.as_ref();
    let encode = |out: &mut Output| {
        out.reserve(32 + args.iter().map(|argument| argument.as_ref().len() + 16).sum::<usize>());
        out.array(args.len());
        args.iter().for_each(|argument| out.bulk(argument));
    };
    encoded(Protocol::Resp2, encode).into()
}

pub(super) fn encoded(protocol: Protocol, write: impl FnOnce(&mut Output)) -> Vec<u8> {
    let mut out = Output::default();
    out.protocol = protocol;
    write(&mut out);
    out.take_bytes()
}

pub(super) fn error(text: &str) -> Vec<u8> {
    encoded(Protocol::Resp2, |out| out.error(text))
}

pub(super) fn backend_down(cause: impl Display) -> Vec<u8> {
    error(&format!("BACKENDDOWN the shared Redis is not available: {cause}"))
}
