use fastrand::Rng;
use tidewall_testkit::MariaDb;

use crate::property::{Case, Database, assert_keys_round_trip};
use crate::values::*;

/// With zero parts, and days that the month lacks.
fn date(rng: &mut Rng) -> String {
    let year = [0, 1, 69, 999, 2024, 9999][rng.usize(..6)];
    format!("{year:04}-{:02}-{:02}", rng.u8(..=12), [0, 1, 29, 30, 31][rng.usize(..5)])
}

/// Within three hours of a change of the server's clocks.
fn instant(rng: &mut Rng) -> String {
    let change = MariaDb::CLOCK_CHANGES[rng.usize(..2)];
    format!("FROM_UNIXTIME({}.{})", change + rng.i64(-10_800..10_800), digits(rng, 6))
}

fn time(rng: &mut Rng) -> String {
    format!("'{}{}:{}'", sign(rng), rng.u16(..838), within_hour(rng))
}

#[test]
fn every_value_is_a_key() {
    let rng = &mut Rng::with_seed(1);
    let [_, fall] = MariaDb::CLOCK_CHANGES;
    let same_local_time = [fall - 1800, fall + 1800].map(|seconds| format!("FROM_UNIXTIME({seconds})"));
    let mut cases = vec![
        Case::new(rng, "BIGINT", &["-9223372036854775808", "0"], |rng| rng.i64(..).to_string()),
        Case::new(rng, "BIGINT UNSIGNED", &["18446744073709551615"], |rng| rng.u64(..).to_string()),
        Case::new(rng, "BIT(64)", &["0", "18446744073709551615"], |rng| rng.u64(..).to_string()),
        Case::new(rng, "YEAR", &["0", "1901", "2155"], |rng| rng.u16(1901..2155).to_string()),
        Case::new(rng, "DECIMAL(65, 30)", &["0", "-0.0", &"9".repeat(35)], decimal),
        Case::new(rng, "FLOAT", &["-0e0", "0.1", "1e-45", "16777216"], single),
        Case::new(rng, "FLOAT(7, 2)", &["0.1"], |rng| format!("{}.{}", digits(rng, 4), digits(rng, 2))),
        Case::new(rng, "DOUBLE", &["-0e0", "0.1", "5e-324", "1.7976931348623157e308"], double),
        Case::new(rng, "CHAR(12)", &["'a  '", "' a'"], text),
        Case::new(rng, "VARCHAR(12)", &["'a '", "'🌊'"], text),
        Case::new(rng, "VARCHAR(12) CHARACTER SET latin1", &["'€'"], text),
        Case::new(rng, "ENUM('2', '1', 'a b', '0', 'é')", &[], |rng| rng.u8(1..=5).to_string()),
        Case::new(rng, "SET('2', '1', 'a', 'é')", &[], |rng| rng.u8(1..16).to_string()),
        Case::new(rng, "BINARY(4)", &["x'00'", "'a '"], |rng| format!("x'{}'", hex(rng, 3))),
        Case::new(rng, "BINARY(16)", &["x'00'", "x'ff20'"], |rng| format!("x'{}'", hex(rng, 16))).uuid(),
        Case::new(rng, "VARBINARY(36)", &[], uuid).uuid(),
        Case::new(rng, "DATE", &["'0000-00-00'", "'2023-02-30'"], |rng| format!("'{}'", date(rng))),
        Case::new(rng, "DATETIME(6)", &["'0000-00-00'"], |rng| {
            format!("'{} {}'", date(rng), time_of_day(rng))
        }),
        Case::new(
            rng,
            "TIMESTAMP",
            &["0", "FROM_UNIXTIME(1)", "FROM_UNIXTIME(2147483647)", &same_local_time[0], &same_local_time[1]],
            instant,
        ),
        Case::new(rng, "TIMESTAMP(6)", &["0"], instant),
        Case::new(rng, "TIME", &["'-838:59:59'", "'838:59:59'", "'00:00:00'", "'24:00:00'"], time),
        Case::new(rng, "TIME(1)", &["'-00:00:00.1'"], time),
        Case::new(rng, "TIME(4)", &["'-00:00:01.0001'"], time),
        Case::new(rng, "TIME(6)", &["'-00:00:00.000001'"], time),
    ];
    if !MariaDb::is_mysql() {
        cases.extend([
            Case::new(rng, "UUID", &["'00000000-0000-0000-0000-000000000000'"], uuid).uuid(),
            Case::new(rng, "INET4", &["'0.0.0.0'"], |rng| format!("'{}.0.{}.0'", rng.u8(..), rng.u8(..))),
            Case::new(
                rng,
                "INET6",
                &["'::'", "'::1'", "'::1.2.3.4'", "'::ffff:1.2.3.4'", "'1:0:3:4:5:6:7:8'"],
                ipv6,
            ),
        ]);
    }
    let server = MariaDb::start_with(&["--log-bin=binlog", "--binlog-format=ROW", "--server-id=1"], None);
    server.use_daylight_saving();
    let run = |sql: &str| {
        drop(server.sql(&format!("SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'; {sql}")))
    };
    let insert = "INSERT IGNORE INTO {table} VALUES {rows}";
    assert_keys_round_trip(&Database { url: server.url(), run: &run, insert, is_followed: true }, &cases);
}
