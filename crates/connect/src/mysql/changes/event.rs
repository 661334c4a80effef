//! Binlog events, reduced to what they mean for a cache.
//!
//! The driver knows neither MariaDB's own events nor its column types, and would decode every value of a row, so
//! their bodies are read here.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::ZlibDecoder;

use super::cursor::{Cursor, big_endian};
use super::gtid::Gtid;
use super::rows::{Rows, RowsVersion, TableMap};
use crate::follow::Operation;
use crate::sql::MAX_ROW_LEN;

/// In an event's header: a reader that does not know this kind may skip it.
const IGNORABLE: u16 = 0x80;
/// In MariaDB's GTID event: one statement follows, and no COMMIT.
const STANDALONE: u8 = 1;

pub(super) mod code {
    pub const QUERY: u8 = 2;
    pub const STOP: u8 = 3;
    pub const ROTATE: u8 = 4;
    pub const INTVAR: u8 = 5;
    pub const APPEND_BLOCK: u8 = 9;
    pub const DELETE_FILE: u8 = 11;
    pub const RAND: u8 = 13;
    pub const USER_VAR: u8 = 14;
    pub const FORMAT_DESCRIPTION: u8 = 15;
    pub const XID: u8 = 16;
    pub const BEGIN_LOAD_QUERY: u8 = 17;
    pub const TABLE_MAP: u8 = 19;
    pub const WRITE_ROWS_V1: u8 = 23;
    pub const DELETE_ROWS_V1: u8 = 25;
    pub const HEARTBEAT: u8 = 27;
    pub const ROWS_QUERY: u8 = 29;
    pub const WRITE_ROWS: u8 = 30;
    pub const DELETE_ROWS: u8 = 32;
    pub const GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const PREVIOUS_GTIDS: u8 = 35;
    pub const TRANSACTION_CONTEXT: u8 = 36;
    pub const VIEW_CHANGE: u8 = 37;
    pub const XA_PREPARE: u8 = 38;
    pub const PARTIAL_UPDATE_ROWS: u8 = 39;
    pub const TRANSACTION_PAYLOAD: u8 = 40;
    pub const HEARTBEAT_V2: u8 = 41;
    pub const TAGGED_GTID: u8 = 42;

    pub const ANNOTATE_ROWS: u8 = 160;
    pub const BINLOG_CHECKPOINT: u8 = 161;
    pub const MARIADB_GTID: u8 = 162;
    pub const GTID_LIST: u8 = 163;
    pub const START_ENCRYPTION: u8 = 164;
    pub const QUERY_COMPRESSED: u8 = 165;
    pub const WRITE_ROWS_COMPRESSED_V1: u8 = 166;
    pub const DELETE_ROWS_COMPRESSED_V1: u8 = 168;
}

pub(super) enum Event<'a> {
    /// The first event of a file, which is also sent to a reader that starts further on.
    FileHeader {
        follows_restart: bool,
    },
    Rotate {
        file: &'a str,
        offset: u64,
    },
    /// The server has nothing more to send.
    Heartbeat,
    /// A transaction or a lone statement comes next.
    Group {
        is_transaction: bool,
        gtid: Option<Gtid>,
    },
    /// A compressed transaction. Its events come next.
    Payload,
    Query {
        schema: Cow<'a, str>,
        sql: Cow<'a, [u8]>,
    },
    TableMap(TableMap<'a>),
    Rows(Rows<'a>),
    Commit,
    XaPrepare,
    Harmless,
    /// LOAD DATA as a statement, an incident, or what is unknown or malformed: anything may have changed.
    Opaque,
}

impl<'a> Event<'a> {
    pub fn parse(code: u8, flags: u16, body: &'a [u8]) -> Self {
        Self::try_parse(code, flags, Cursor(body)).unwrap_or(Self::Opaque)
    }

    /// The event to use when only the start of its body was read.
    pub fn truncated(self) -> Self {
        match self {
            Self::Rows(rows) => Self::Rows(rows.without_images()),
            Self::Harmless => Self::Harmless,
            _ => Self::Opaque,
        }
    }

    fn try_parse(code: u8, flags: u16, mut body: Cursor<'a>) -> Option<Self> {
        use self::code::*;
        let operation =
            |first| [Operation::Insert, Operation::Update, Operation::Delete][usize::from(code - first)];
        Some(match code {
            FORMAT_DESCRIPTION => {
                let _versions = body.take(52)?;
                Self::FileHeader { follows_restart: body.number(4)? != 0 }
            }
            ROTATE => Self::Rotate { offset: body.number(8)?, file: str::from_utf8(body.0).ok()? },
            HEARTBEAT | HEARTBEAT_V2 => Self::Heartbeat,
            GTID => Self::Group { is_transaction: false, gtid: Gtid::of_mysql(body) },
            ANONYMOUS_GTID => Self::Group { is_transaction: false, gtid: Some(Gtid::Anonymous) },
            TAGGED_GTID => Self::Group { is_transaction: false, gtid: None },
            MARIADB_GTID => {
                let gtid = Gtid::of_mariadb(Cursor(body.0));
                let _sequence_and_domain = body.take(12)?;
                Self::Group { is_transaction: body.byte()? & STANDALONE == 0, gtid }
            }
            TRANSACTION_PAYLOAD => Self::Payload,
            QUERY | QUERY_COMPRESSED => {
                let _thread_and_duration = body.take(8)?;
                let schema_len = body.byte()?;
                let _error = body.take(2)?;
                let _status = body.prefixed(2)?;
                let schema = String::from_utf8_lossy(body.take(schema_len.into())?);
                let _terminator = body.byte()?;
                Self::Query {
                    schema,
                    sql: if code == QUERY { body.0.into() } else { inflate(body.0)?.into() },
                }
            }
            TABLE_MAP => Self::TableMap(TableMap::parse(body)?),
            WRITE_ROWS_V1..=DELETE_ROWS_V1 => {
                Self::Rows(Rows::parse(operation(WRITE_ROWS_V1), RowsVersion::V1, body)?)
            }
            WRITE_ROWS..=DELETE_ROWS => {
                Self::Rows(Rows::parse(operation(WRITE_ROWS), RowsVersion::V2, body)?)
            }
            PARTIAL_UPDATE_ROWS => {
                Self::Rows(Rows::parse(Operation::Update, RowsVersion::V2, body)?.with_partial_json())
            }
            WRITE_ROWS_COMPRESSED_V1..=DELETE_ROWS_COMPRESSED_V1 => Self::Rows(
                Rows::parse(operation(WRITE_ROWS_COMPRESSED_V1), RowsVersion::V1, body)?.compressed(),
            ),
            XID => Self::Commit,
            XA_PREPARE => match body.byte()? {
                0 => Self::XaPrepare,
                _one_phase => Self::Commit,
            },
            STOP | INTVAR | RAND | USER_VAR | BEGIN_LOAD_QUERY | APPEND_BLOCK | DELETE_FILE | ROWS_QUERY
            | PREVIOUS_GTIDS | TRANSACTION_CONTEXT | VIEW_CHANGE | ANNOTATE_ROWS | BINLOG_CHECKPOINT
            | GTID_LIST | START_ENCRYPTION => Self::Harmless,
            _ if flags & IGNORABLE != 0 => Self::Harmless,
            _ => Self::Opaque,
        })
    }
}

/// Undoes MariaDB's `log_bin_compress`, unless the result would be larger than an event may be.
pub(super) fn inflate(compressed: &[u8]) -> Option<Vec<u8>> {
    let mut compressed = Cursor(compressed);
    let len_len = compressed.byte()? & 0b111;
    let len = usize::try_from(big_endian(compressed.take(len_len.into())?)).ok()?;
    let mut plain = vec![0; Some(len).filter(|&len| len <= MAX_ROW_LEN)?];
    ZlibDecoder::new(compressed.0).read_exact(&mut plain).ok()?;
    Some(plain)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn incidents_and_unknown_events_are_opaque_unless_marked_ignorable() {
        const INCIDENT: u8 = 26;
        assert!(matches!(Event::parse(INCIDENT, 0, &[1, 0, 0]), Event::Opaque));
        assert!(matches!(Event::parse(99, 0, &[]), Event::Opaque));
        assert!(matches!(Event::parse(99, IGNORABLE, &[]), Event::Harmless));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_change_that_is_malformed_is_never_harmless(
            code in prop::sample::select(vec![2, 19, 23, 24, 25, 30, 31, 32, 39, 165, 166, 167, 168]),
            body in prop::collection::vec(prop_oneof![0..4_u8, any::<u8>()], 0..40),
        ) {
            let is_handled = matches!(
                Event::parse(code, 0, &body),
                Event::Query { .. } | Event::TableMap(_) | Event::Rows(_) | Event::Opaque
            );
            prop_assert!(is_handled);
        }
    }
}
