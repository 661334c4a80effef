//! Users and their permissions, as Redis's ACLs. All that it knows of commands is in the catalogue that it is given.

#![forbid(unsafe_code)]
#![doc(hidden)]

pub mod file;
mod foreign;
pub mod log;
mod selector;
#[cfg(test)]
mod tests;
mod user;
mod users;

use tidewall_spec::Catalogue;

pub use self::selector::{Channel, Denial, Selector};
pub use self::user::{BadRules, DEFAULT_USER, User, parse_name};
pub use self::users::Users;

/// What the meaning of a rule depends on.
#[derive(Clone, Copy)]
pub struct RuleContext {
    pub catalogue: &'static Catalogue,
    /// Whether a new selector allows every channel: the setting `acl-pubsub-default`.
    pub starts_with_all_channels: bool,
}
