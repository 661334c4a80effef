//! Many sources that together have the usual keys.

use std::path::Path;

use anyhow::Result;

use crate::load::{FIRST_ID, KEY_PREFIX, VALUE};

/// Makes an SQLite table of the usual values, and gives the configuration of `count` sources that read it. The leading
/// digits of a key choose its source, and the rest its row, so `keys / count` must be a power of ten.
pub fn sources_of_items(database: &Path, keys: u64, count: u64) -> Result<String> {
    let rows = keys / count;
    let digits = rows.ilog10();
    rusqlite::Connection::open(database)?.execute_batch(&format!(
        "CREATE TABLE items (id TEXT PRIMARY KEY, value TEXT);
         WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT {rows})
         INSERT INTO items SELECT format('%0{digits}d', n), '{}' FROM numbers",
        str::from_utf8(VALUE)?
    ))?;
    let mut config = format!("[origins.items]\nurl = 'sqlite://{}'\n", database.display());
    for number in 0..count {
        let leading = FIRST_ID / rows + number;
        config += &format!(
            r#"
            [sources.item{number}]
            key = "{KEY_PREFIX}{leading}{{id}}"
            origin = "items"
            table = "items"
            columns = ["value"]
            format = "value"
            "#
        );
    }
    Ok(config)
}
