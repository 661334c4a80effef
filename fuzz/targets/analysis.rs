//! The analysis of a source's SQL. An input is a query with placeholders, on the schema of that crate's tests.

#![no_main]

#[path = "../../crates/analysis/tests/tracing/schema.rs"]
mod schema;
#[path = "../../crates/analysis/tests/tracing/soundness.rs"]
mod soundness;

use tidewall_analysis::Dialect;

libfuzzer_sys::fuzz_target!(|sql: &str| {
    for dialect in [Dialect::MySql, Dialect::Postgres] {
        soundness::check_any(&schema::Schema::new(dialect), sql);
    }
});
