//! Lua scripts.

mod commands;
mod isolation;
mod language;
mod locks;
mod sources;
