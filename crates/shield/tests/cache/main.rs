//! The typed cache, as a program uses it. Time is paused wherever it matters.

mod barriers;
mod dependencies;
mod keys;
mod listings;
mod panics;
mod reading;
mod rig;
mod starting;
mod values;
mod writing;
