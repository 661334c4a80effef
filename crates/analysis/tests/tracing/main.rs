//! The rules that statements get, on a schema in memory. The tests of `tidewall` try them on real databases.

mod limits;
mod mutations;
mod outputs;
mod routes;
mod schema;
mod soundness;
mod summary;
mod views;
