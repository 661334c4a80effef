//! The ACL rights that a request needs on its keys and channels.

use std::ops::Range;

use crate::{Args, Keys, Routing, Spec};

/// What a key pattern grants, or what a command needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    read: bool,
    write: bool,
}

/// For a command that shows only a key's size or presence. Some pattern must still match the key.
pub const ANY: Rights = Rights { read: false, write: false };
/// As `%R~` in a rule: the value is given to the client, or copied to another key.
pub const R: Rights = Rights { read: true, write: false };
/// As `%W~` in a rule.
pub const W: Rights = Rights { read: false, write: true };
pub const RW: Rights = Rights { read: true, write: true };

impl Rights {
    pub fn union(self, other: Self) -> Self {
        Self { read: self.read || other.read, write: self.write || other.write }
    }

    pub fn covers(self, needed: Self) -> bool {
        self.union(needed) == self
    }
}

/// Keys, with the rights that they need. A row takes nothing less, so it cannot leave the rights out.
#[derive(Clone, Copy)]
pub struct KeySpec {
    pub(crate) keys: Keys,
    first: Rights,
    others: Rights,
    first_by_options: Option<fn(Args) -> Option<Rights>>,
    unnamed: Option<fn(Args) -> Option<&'static str>>,
}

impl Keys {
    pub const fn needs(self, rights: Rights) -> KeySpec {
        KeySpec { keys: self, first: rights, others: rights, first_by_options: None, unnamed: None }
    }
}

impl KeySpec {
    /// The rights of the keys after the first.
    pub const fn then(self, others: Rights) -> Self {
        Self { others, ..self }
    }

    /// The first key needs other rights whenever `by_options` gives some.
    pub const fn unless(self, by_options: fn(Args) -> Option<Rights>) -> Self {
        Self { first_by_options: Some(by_options), ..self }
    }

    /// `find` gives the name of an option with which the request reads keys that it does not name.
    pub const fn and_unnamed(self, find: fn(Args) -> Option<&'static str>) -> Self {
        Self { unnamed: Some(find), ..self }
    }
}

/// The positions of the channels that a request needs a right to.
#[derive(Debug, PartialEq)]
pub enum Channels {
    Names(Range<usize>),
    Patterns(Range<usize>),
}

impl Spec {
    /// The position of each key, with the rights that it needs.
    pub fn key_rights(&self, args: Args) -> impl Iterator<Item = (usize, Rights)> + use<> {
        let access = self.access;
        let first = access.first_by_options.and_then(|by_options| by_options(args)).unwrap_or(access.first);
        let rights = std::iter::once(first).chain(std::iter::repeat(access.others));
        access.keys.positions(args).zip(rights)
    }

    /// The option with which the request may read any key.
    pub fn unnamed_keys_option(&self, args: Args) -> Option<&'static str> {
        self.access.unnamed.and_then(|find| find(args))
    }

    /// Leaving a channel needs no right.
    pub fn channels(&self, args: Args) -> Channels {
        match self.routing {
            Routing::Publish | Routing::PublishShard => Channels::Names(1..2),
            Routing::Subscribe | Routing::SubscribeShard => Channels::Names(1..args.len()),
            Routing::SubscribePattern => Channels::Patterns(1..args.len()),
            _ => Channels::Names(0..0),
        }
    }
}
