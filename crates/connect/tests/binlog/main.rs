//! A real shield, kept fresh by a real server's binlog.

#![cfg(feature = "mysql")]

mod cascades;
mod check;
mod columns;
mod housekeeping;
mod keys;
mod library;
mod pages;
mod rig;
mod rows;
mod schema;
mod servers;
mod spellings;
mod stream;
mod transactions;
mod views;
