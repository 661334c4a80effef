//! Sorted sets.

mod blocking;
mod differential;
