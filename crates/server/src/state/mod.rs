//! What all connections share. Nothing here knows of a running command.

pub(crate) mod access;
pub(crate) mod blocked;
mod client_info;
pub(crate) mod clients;
pub(crate) mod descriptors;
pub(crate) mod diagnostics;
mod doctor;
pub(crate) mod events;
pub(crate) mod figures;
pub(crate) mod fleet;
pub(crate) mod functions;
pub(crate) mod inbox;
pub(crate) mod known_scripts;
pub(crate) mod observed;
pub(crate) mod persistence;
pub(crate) mod reloads;
pub(crate) mod scripts;
pub(crate) mod server;
pub(crate) mod shutdown;
pub(crate) mod version;
pub(crate) mod watches;
mod web;
