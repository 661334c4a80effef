//! A blocking Redis client for tests, which shares no code with the server under test and panics on failure.

#![doc(hidden)]

mod client;
pub mod pushes;
mod reply;
pub mod scripts;
mod sources;
mod transcript;

pub use client::{Client, Transport};
pub use reply::Reply;
pub use transcript::{MB, Talk, show, words};
