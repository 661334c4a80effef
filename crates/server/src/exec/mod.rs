//! Running one command: its checks, hooks, locks and waits. Nothing here knows of a particular command.

pub(crate) mod access;
pub(crate) mod atomic;
pub(crate) mod blocking;
pub(crate) mod call;
pub(crate) mod command;
pub(crate) mod connection;
pub(crate) mod execute;
pub(crate) mod fail;
pub(crate) mod hooks;
pub(crate) mod lock;
pub(crate) mod nested;
pub(crate) mod pin;
pub(crate) mod preload;
pub(crate) mod transaction;
pub(crate) mod wait;
