//! A sandbox for Lua 5.1 scripts, with the libraries that Redis gives them.
//!
//! It runs on Luau, which is made for untrusted code. `prelude.lua` cuts Luau's library down to 5.1's, and
//! supplies what Luau lacks.

#![doc(hidden)]

mod base;
mod bit;
mod bridge;
mod dialect;
mod json;
mod meter;
mod msgpack;
mod native;
pub mod number;
mod sandbox;
mod structs;
mod varargs;

pub use bridge::{Host, Inputs, PLAIN, Scalar, host_functions};
pub use meter::{Meter, Watchdog, out_of_memory};
pub use mlua;
pub use sandbox::{Bytecode, Failure, Sandbox, compile, load_trusted};
