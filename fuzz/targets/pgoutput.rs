//! PostgreSQL's replication messages, and the binary values in them and in rows.

#![no_main]

#[allow(dead_code)]
#[path = "../../crates/connect/src"]
mod connect {
    pub mod postgres {
        pub mod changes {
            mod pgoutput;

            use self::pgoutput::{Change, Event, Value, parse};

            fn values_of(frame: &[u8]) -> Option<Vec<Value<'_>>> {
                Some(match parse(frame)?.event {
                    Event::Row { change: Change::Update { old, new }, .. } => {
                        [old.unwrap_or_default(), new].concat()
                    }
                    Event::Row {
                        change: Change::Insert { new: row } | Change::Delete { old: row }, ..
                    } => row,
                    _ => Vec::new(),
                })
            }

            /// A frame that is cut short loses values, and invents none.
            pub fn check_frame(frame: &[u8], cut: usize) {
                if let Some((all, some)) = values_of(frame).zip(values_of(&frame[..cut.min(frame.len())])) {
                    assert!(all.starts_with(&some));
                }
            }
        }
        pub mod record;
        pub mod types;

        pub fn check_record(record: &[u8]) {
            let oids: Vec<_> = record::fields(record).map(|(oid, _)| oid).collect();
            let kinds: Vec<_> = oids.iter().map(|&oid| types::Kind::of(oid, "")).collect();
            for cell in record::cells(record, &oids, &kinds).into_iter().flatten() {
                let _ = cell.key_text();
            }
        }
    }

    pub mod sql {
        mod calendar;
        mod cell;
        mod key;

        pub(crate) use self::calendar::{Date, Interval, MICROS_IN_A_DAY, Time};
        pub(crate) use self::cell::{Cell, hex};
        pub(crate) use self::key::{Calendar, KeyType};

        pub enum Fault {
            Stale,
        }
    }
}

// The connectors keep their parsers private, so these are compiled here among the few names that they use.
use connect::postgres::types::Kind;
use connect::{postgres, sql};
const TOO_LARGE: &str = "too large";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    match data {
        [0, cut, frame @ ..] => postgres::changes::check_frame(frame, usize::from(*cut)),
        [1, record @ ..] => postgres::check_record(record),
        [form, kind, value @ ..] => check_value(*kind, form & 1 == 1, value),
        _ => {}
    }
});

/// A value is refused, or is sound JSON.
fn check_value(choice: u8, is_array: bool, bytes: &[u8]) {
    use Kind::*;
    let kinds = [
        Void,
        Bool,
        Int,
        Oid,
        Single,
        Double,
        Numeric,
        Text,
        Padded,
        Enum,
        Bytea,
        Bits,
        Uuid,
        Inet,
        Mac { bytes: 6 },
        Date,
        Time,
        TimeTz,
        Timestamp,
        TimestampTz,
        Interval,
    ];
    let kind = kinds[usize::from(choice) % kinds.len()].clone();
    let cell = if is_array { Array(kind.into()) } else { kind }.cell(bytes);
    let mut json = Vec::new();
    if cell.write_json(&mut json).is_ok() {
        serde_json::from_slice::<serde_json::Value>(&json).unwrap();
    }
}
