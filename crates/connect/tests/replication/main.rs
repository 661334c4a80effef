//! A real shield following a real PostgreSQL.

mod connections;
mod derived;
mod lookups;
mod obstacles;
mod partitions;
mod publications;
mod rig;
mod rows;
mod schema;
mod shop;
