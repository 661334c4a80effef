//! What all connections share. Nothing here knows of a running command.

pub(crate) mod blocked;
pub(crate) mod clients;
pub(crate) mod descriptors;
pub(crate) mod diagnostics;
mod doctor;
pub(crate) mod events;
pub(crate) mod inbox;
pub(crate) mod observed;
pub(crate) mod persistence;
pub(crate) mod reloads;
pub(crate) mod scripts;
pub(crate) mod server;
pub(crate) mod shutdown;
pub(crate) mod text;
pub(crate) mod watches;
