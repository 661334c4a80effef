use fastrand::Rng;

use crate::property::{Case, Database, assert_keys_round_trip};
use crate::values::*;

/// Of any storage class. Text starts with a letter, so that no two classes spell one key.
fn any(rng: &mut Rng) -> String {
    match rng.u8(..4) {
        0 => rng.i64(..).to_string(),
        1 => double(rng),
        2 => format!("'t' || {}", text(rng)),
        _ => format!("x'{}'", hex(rng, 4)),
    }
}

#[test]
fn every_value_is_a_key() {
    let rng = &mut Rng::with_seed(3);
    let edges = [
        "'7abc'",
        "'007'",
        "'12'",
        "1.5",
        "-0.0",
        "9e999",
        "-9e999",
        "1e19",
        "x'6869'",
        "CAST(x'ff' AS TEXT)",
    ];
    let types = ["INT", "BIGINT", "REAL", "NUMERIC", "TEXT", "TEXT COLLATE NOCASE", "BLOB", "DATETIME", ""];
    let mut cases: Vec<_> =
        types.into_iter().map(|column_type| Case::new(rng, column_type, &edges, any)).collect();
    cases.push(
        Case::new(
            rng,
            "BLOB",
            &[],
            |rng| if rng.bool() { uuid(rng) } else { format!("x'{}'", hex(rng, 16)) },
        )
        .uuid(),
    );

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("keys.db");
    let run = |sql: &str| rusqlite::Connection::open(&file).unwrap().execute_batch(sql).unwrap();
    let url = format!("sqlite://{}", file.display());
    let insert = "INSERT OR IGNORE INTO {table} VALUES {rows}";
    assert_keys_round_trip(&Database { url, run: &run, insert, is_followed: false }, &cases);
}
