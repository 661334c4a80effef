use fastrand::Rng;
use tidewall_testkit::Postgres;

use crate::property::{Case, Database, assert_keys_round_trip};
use crate::values::*;

/// `rest` stands between the date and its era.
fn date(rng: &mut Rng, rest: &str) -> String {
    let (year, era) = match rng.u8(..3) {
        0 => (rng.u32(1..4713), "BC"),
        1 => (rng.u32(1..3000), "AD"),
        _ => (rng.u32(9999..294_276), "AD"),
    };
    format!("'{year:04}-{:02}-{:02} {rest} {era}'", rng.u8(1..=12), rng.u8(1..=28))
}

fn timestamp(rng: &mut Rng) -> String {
    let time = time_of_day(rng);
    date(rng, &time)
}

fn interval(rng: &mut Rng) -> String {
    let mut part = |most| if rng.bool() { "0".into() } else { format!("{}{}", sign(rng), digits(rng, most)) };
    format!("make_interval(months => {}, days => {}, secs => {} / 1e6)", part(5), part(5), part(14))
}

#[test]
fn every_value_is_a_key() {
    let rng = &mut Rng::with_seed(2);
    let specials = ["'NaN'", "'Infinity'", "'-Infinity'", "'-0'", "'0.1'"];
    let times = [
        "'infinity'",
        "'-infinity'",
        "'0001-02-29 BC'",
        "'4714-11-24 00:00+00 BC'",
        "'294276-12-30'",
        "'2024-11-03 05:30+00'",
        "'2024-11-03 06:30+00'",
    ];
    let cases = [
        Case::new(rng, "BIGINT", &["-9223372036854775808", "0"], |rng| rng.i64(..).to_string()),
        Case::new(rng, "OID", &["0", "4294967295"], |rng| rng.u32(..).to_string()),
        Case::new(rng, "BOOLEAN", &["true", "false"], |rng| rng.bool().to_string()),
        Case::new(rng, "NUMERIC", &["'NaN'", "0.00", "1e2000", "1e-2000"], decimal),
        Case::new(rng, "REAL", &specials, |rng| format!("'{}'", single(rng))),
        Case::new(rng, "FLOAT8", &specials, |rng| format!("'{}'", double(rng))),
        Case::new(rng, "CHAR(12)", &["'a  '", "' a'"], text),
        Case::new(rng, "TEXT", &["'a '", "'🌊'", "'NULL'", r"'\'"], text),
        Case::new(rng, "NAME", &[], text),
        Case::new(rng, "BYTEA", &[r"'\x00'"], |rng| format!(r"'\x{}'", hex(rng, 3))),
        Case::new(rng, "BYTEA", &[], |rng| format!(r"'\x{}'", hex(rng, 16))).uuid(),
        Case::new(rng, "UUID", &[], uuid).uuid(),
        Case::new(rng, "BIT(10)", &[], |rng| format!("B'{:010b}'", rng.u16(..1024))),
        Case::new(rng, "VARBIT", &["B'0'", "B'00'"], |rng| format!("B'{:b}'", rng.u32(..))),
        Case::new(
            rng,
            "INET",
            &["'::1.2.3.4'", "'::ffff:1.2.3.4'", "'10.0.0.1/8'", "'::/0'", "'0.0.0.0'"],
            ipv6,
        ),
        Case::new(rng, "CIDR", &["'10.0.0.1/32'", "'10/8'", "'::/0'"], ipv6),
        Case::new(rng, "MACADDR", &[], |rng| format!("'{}'", hex(rng, 6))),
        Case::new(rng, "MACADDR8", &[], |rng| format!("'{}'", hex(rng, 8))),
        Case::new(rng, "DATE", &[&times[..], &["'5874897-12-31'"]].concat(), |rng| date(rng, "")),
        Case::new(rng, "TIMESTAMP", &times, timestamp),
        Case::new(rng, "TIMESTAMPTZ", &times, timestamp),
        Case::new(rng, "TIME", &["'00:00'", "'24:00'"], |rng| format!("'{}'", time_of_day(rng))),
        Case::new(rng, "TIMETZ", &["'24:00+00'"], |rng| {
            format!("'{}{:+}'", time_of_day(rng), rng.i8(-12..12))
        })
        .for_tables_only(),
        Case::new(rng, "INTERVAL", &["'0'", "'-0.5 s'", "'1 mon -1 day'", "'178000000 years'"], interval),
    ];
    let server = Postgres::start_with(
        &["wal_level=logical", "timezone=America/New_York", "datestyle=German", "intervalstyle=sql_standard"],
        None,
    );
    let run = |sql: &str| drop(server.sql(sql));
    let insert = "INSERT INTO {table} VALUES {rows} ON CONFLICT DO NOTHING";
    assert_keys_round_trip(&Database { url: server.url(), run: &run, insert, is_followed: true }, &cases);
}
