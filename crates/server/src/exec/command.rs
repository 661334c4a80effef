//! A command is a spec and a handler. Dispatch, locking, read-through, ACLs and routing all follow from its row.

use std::ops::Deref;

use tidewall_spec::{ANY, Args, Categories, Category, Effect, Flags, KeySpec, NONE, PARENT, Routing, Spec};
use tidewall_store::Locked;

use crate::exec::call::Call;
use crate::exec::fail::Done;

pub(crate) type KeyedHandler = fn(&mut Call, &mut Locked) -> Done;

#[derive(Clone, Copy)]
pub(crate) enum Handler {
    /// Holds no lock.
    Plain(fn(&mut Call) -> Done),
    /// Holds the shards of its keys.
    Keyed(KeySpec, KeyedHandler),
    /// Names keys, and holds every shard because it may reach others.
    Anywhere(KeySpec, KeyedHandler),
    /// Names keys, and holds no lock.
    Unlocked(KeySpec, fn(&mut Call) -> Done),
    /// Holds every shard.
    Whole(fn(&mut Call, &mut Locked) -> Done),
    /// Subcommands, named as `parent|sub`. The table adds HELP.
    Parent(&'static [Command], Option<fn(&mut Call) -> Done>),
    /// Redis has it, so rules and `rename-command` may name it. It fails with this remedy.
    NotOffered(&'static str),
}

#[derive(Clone, Copy)]
pub(crate) struct Command {
    pub spec: Spec,
    pub handler: Handler,
}

pub(crate) const fn row(
    name: &'static str,
    arity: i8,
    flags: Flags,
    handler: Handler,
    routing: Routing,
    summary: &'static str,
) -> Command {
    let keys = match handler {
        Handler::Keyed(keys, _) | Handler::Anywhere(keys, _) | Handler::Unlocked(keys, _) => keys,
        Handler::Plain(_) | Handler::Whole(_) | Handler::Parent(..) | Handler::NotOffered(_) => {
            NONE.needs(ANY)
        }
    };
    let flags = if let Handler::Parent(..) = handler { flags | PARENT } else { flags };
    Command { spec: Spec::new(name, arity, flags, keys, routing, summary), handler }
}

/// What only a few rows need to say.
impl Command {
    pub(crate) const fn effect(mut self, effect: Effect) -> Self {
        self.spec.effect = effect;
        self
    }

    /// Categories that follow from neither its flags nor its family.
    pub(crate) const fn also_in(mut self, categories: &[Category]) -> Self {
        self.spec.categories = Categories::of(categories);
        self
    }

    /// Keys that need ACL rights, though they are neither locked nor loaded.
    pub(crate) const fn about(mut self, keys: KeySpec) -> Self {
        self.spec.access = keys;
        self
    }

    pub(crate) const fn secrets(mut self, is_secret: fn(Args, usize) -> bool) -> Self {
        self.spec.secrets = Some(is_secret);
        self
    }

    pub(crate) const fn blocks_if(mut self, blocks: fn(Args) -> bool) -> Self {
        self.spec.blocks_if = Some(blocks);
        self
    }
}

impl Command {
    pub(crate) fn subcommands(&self) -> &'static [Command] {
        if let Handler::Parent(subcommands, _) = self.handler { subcommands } else { &[] }
    }

    /// Itself, and then its subcommands.
    pub(crate) fn with_subcommands(&'static self) -> impl Iterator<Item = &'static Command> {
        std::iter::once(self).chain(self.subcommands())
    }

    pub(crate) fn subcommand(&self, name: &[u8]) -> Option<&'static Command> {
        let prefix = self.name.len() + 1;
        self.subcommands().iter().find(|sub| sub.name.as_bytes()[prefix..].eq_ignore_ascii_case(name))
    }
}

impl Deref for Command {
    type Target = Spec;

    #[inline(always)]
    fn deref(&self) -> &Spec {
        &self.spec
    }
}
