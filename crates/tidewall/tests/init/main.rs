//! `tidewall init`, run as a user runs it, against real databases.

mod all;
mod changes;
mod offers;
mod passwords;
mod render;
mod rig;
mod tables;
mod usage;
