//! What is known of a command without running it: its flags, arity, keys, ACL rights and routing.
//!
//! Code that treats commands differently reads their [`Spec`], and never compares their names.

#![forbid(unsafe_code)]
#![doc(hidden)]

mod catalogue;
mod category;
mod effect;
mod flags;
mod keys;
mod rights;
mod routing;

use tidewall_resp::MOST_SHORT_ARGUMENTS;

pub use self::catalogue::{Catalogue, MOST_COMMANDS};
pub use self::category::{Categories, Category};
pub use self::effect::{Effect, TtlArgument};
pub use self::flags::*;
pub use self::keys::{AFTER_SUBCOMMAND, ALL, COUNTED_PAIRS, KeyPositions, Keys, NONE, ONE, PAIRS, TWO};
pub use self::rights::{ANY, Channels, KeySpec, R, RW, Rights, W};
pub use self::routing::{Libraries, Merge, Routing};

/// A request's arguments. The command's name is the first.
pub type Args<'a> = &'a [&'a [u8]];

#[derive(Clone, Copy)]
pub struct Spec {
    /// In lower case. A subcommand is named as `parent|sub`.
    pub name: &'static str,
    /// The number of arguments with the name; if negative, the least number.
    pub arity: i8,
    pub flags: Flags,
    /// The keys that are locked, loaded and routed.
    pub keys: Keys,
    /// The keys that ACL rules are checked against. They are [`keys`](Self::keys), unless the row says otherwise.
    pub access: KeySpec,
    pub routing: Routing,
    pub effect: Effect,
    /// Says whether the argument at a position may be a password.
    pub secrets: Option<fn(Args, usize) -> bool>,
    /// Says whether a request blocks, for a [`BLOCKS`] command that does so only with an option.
    pub blocks_if: Option<fn(Args) -> bool>,
    pub summary: &'static str,
    /// Its position in the [`Catalogue`]. This and the field below are set by [`registered`](Self::registered).
    pub index: usize,
    pub categories: Categories,
}

impl Spec {
    pub const fn new(
        name: &'static str,
        arity: i8,
        flags: Flags,
        access: KeySpec,
        routing: Routing,
        summary: &'static str,
    ) -> Self {
        Self {
            name,
            arity,
            flags: flags | routing.implied_flags(),
            keys: access.keys,
            access,
            routing,
            effect: Effect::Other,
            secrets: None,
            blocks_if: None,
            summary,
            index: usize::MAX,
            categories: Categories::of(&[]),
        }
    }

    /// Adds what follows from the command's position in the table, and from its family's category.
    pub fn registered(self, index: usize, category: Option<Category>) -> Self {
        let categories = self.categories.union(Categories::implied(self.flags, category));
        Self { index, categories, ..self }
    }

    /// Whether it has any of the flags.
    #[inline]
    pub fn has(&self, flags: Flags) -> bool {
        self.flags & flags != 0
    }

    #[inline]
    pub fn accepts(&self, arguments: usize) -> bool {
        let wanted = usize::from(self.arity.unsigned_abs());
        arguments == wanted || self.arity < 0 && arguments > wanted
    }

    /// Whether it is done in a moment, whatever its keys hold.
    #[inline]
    pub fn is_short(&self, arguments: usize) -> bool {
        self.has(FAST | BRIEF) && !self.has(BLOCKS) && arguments <= MOST_SHORT_ARGUMENTS
    }

    /// The positions of the keys, among arguments that it [accepts](Self::accepts).
    #[inline(always)]
    pub fn key_positions(&self, args: Args) -> KeyPositions {
        self.keys.positions(args)
    }

    /// Whether the request may wait without a limit.
    pub fn may_block(&self, args: Args) -> bool {
        self.has(BLOCKS) && self.blocks_if.is_none_or(|blocks| blocks(args))
    }

    /// Whether the argument at `position` must be kept out of MONITOR and the slow log.
    pub fn is_secret(&self, args: Args, position: usize) -> bool {
        self.secrets.is_some_and(|is_secret| is_secret(args, position))
    }
}
