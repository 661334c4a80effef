//! Lua scripts, and the locks that are made of them.

mod busy;
mod commands;
mod language;
mod limits;
mod locks;
