//! What clients are told without asking, and the controls of CLIENT.

mod channels;
mod control;
mod sources;
mod tracking;
