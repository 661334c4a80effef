//! The run's random queries, for a test that compares two ways of loading them.

use super::schema::Schema;
use super::source::Source;
use crate::Engine;

pub struct Sample {
    /// They make and fill its tables, and make its views.
    pub statements: Vec<String>,
    pub queries: Vec<Query>,
}

/// It orders its rows completely.
pub struct Query {
    pub pattern: String,
    pub sql: String,
    pub keys: Vec<String>,
}

impl Sample {
    /// One schema, whose names hold the seed, with about `queries` queries.
    pub fn generate(engine: Engine, seed: u64, queries: usize) -> Self {
        let random = &mut fastrand::Rng::with_seed(seed);
        let schema = Schema::generate(engine, format!("s{seed}_"), random);
        let mut sample = Self { statements: schema.statements(random), queries: Vec::new() };
        let sources = (0..queries).map(|number| Source::generate(&schema, format!("q{number}"), random));
        for Source { pattern, sql, keys, views, .. } in sources.filter(|source| !source.is_table) {
            sample.statements.extend(views);
            sample.queries.push(Query { pattern, sql, keys: keys.into_iter().map(|key| key.name).collect() });
        }
        sample
    }
}
