//! Sorted sets.

mod blocking;
mod transcripts;
