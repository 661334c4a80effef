//! Lua scripts.

mod commands;
mod functions;
mod isolation;
mod language;
mod locks;
mod sources;
