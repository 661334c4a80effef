//! What all connections share. Nothing here knows of a running command.

pub(crate) mod clients;
pub(crate) mod descriptors;
mod doctor;
pub(crate) mod inbox;
pub(crate) mod observed;
pub(crate) mod persistence;
pub(crate) mod server;
pub(crate) mod shutdown;
pub(crate) mod watches;
