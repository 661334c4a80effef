//! Lua scripts, and the locks that are made of them.

mod busy;
mod commands;
mod functions;
mod language;
mod limits;
mod locks;
