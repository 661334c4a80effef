//! Every value that can be rendered can be read back as a key, through the gate, and is invalidated.

#![cfg(all(feature = "mysql", feature = "postgres", feature = "sqlite"))]

mod folds;
mod mysql;
mod postgres;
mod property;
mod sqlite;
mod values;
