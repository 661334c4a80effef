//! MySQL's binlog events and the statements in them, and the lexer of users' queries.

#![no_main]

#[allow(dead_code)]
#[path = "../../crates/connect/src"]
mod connect {
    pub mod table_name;

    pub mod follow {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Operation {
            Insert,
            Update,
            Delete,
        }
    }

    pub mod mysql {
        mod timestamp;

        pub mod changes {
            mod alteration;
            mod cursor;
            mod event;
            mod gtid;
            mod housekeeping;
            mod key_format;
            mod lexer;
            mod rows;
            mod statement;

            use self::event::Event;
            use self::key_format::KeyFormat;
            use self::rows::{ColumnType, Field};
            use self::statement::Statement;
            use crate::follow::Operation;

            /// These two modules need the driver, so they are replaced by stubs with the same names.
            mod table {
                pub struct Column {
                    pub declared: Declared,
                    pub is_virtual: bool,
                }

                pub struct Declared {
                    pub type_name: String,
                }

                impl Column {
                    pub fn charset(&self) -> Option<&str> {
                        None
                    }
                }

                impl Declared {
                    pub fn key_type(&self) -> Option<crate::sql::KeyType> {
                        None
                    }
                }
            }

            mod charset {
                #[derive(Clone)]
                pub enum Charset {
                    Utf8,
                }

                impl Charset {
                    pub fn decode(&self, bytes: &[u8]) -> Option<String> {
                        String::from_utf8(bytes.into()).ok()
                    }
                }
            }

            /// The catalog may be out of step with the log, so any format may meet any value.
            fn format_in_every_way(column_type: ColumnType, field: &Field) {
                use KeyFormat::*;
                let Field::Value(bytes) = field else { return };
                let numbers = [true, false].map(|is_unsigned| Number { is_unsigned });
                let labelled = [Enum, Set].map(|kind| kind(vec!["a".into(); 3]));
                let others = [Float, Temporal, Time, Binary, Text(charset::Charset::Utf8), Uuid, Address];
                for format in numbers.iter().chain(&labelled).chain(&others) {
                    let _ = format.key_text(column_type, bytes);
                }
            }

            /// Events with a byte of type and one of length, read as a stream is: rows by the last table map.
            pub fn check_events(mut events: &[u8]) {
                let mut columns = Vec::new();
                while let [code, len, rest @ ..] = events {
                    let (body, after) = rest.split_at(rest.len().min(usize::from(*len)));
                    events = after;
                    match Event::parse(*code, 0, body) {
                        Event::TableMap(table) => columns = table.columns().unwrap_or_default(),
                        Event::Query { sql, .. } => _ = Statement::parse(&sql),
                        Event::Rows(rows) => {
                            rows.for_each(&columns, |row, updated| {
                                assert_eq!(row.len(), columns.len());
                                for (&column_type, field) in columns.iter().zip(updated.unwrap_or(row)) {
                                    format_in_every_way(column_type, field);
                                }
                                assert_eq!(updated.is_some(), rows.operation == Operation::Update);
                            });
                        }
                        _ => {}
                    }
                }
            }

            /// A comment changes nothing, and a write stays one whatever follows.
            pub fn check_statement(sql: &str) {
                if !sql.starts_with("XA ") {
                    let commented = format!("/* a */ {sql}");
                    assert_eq!(Statement::parse(commented.as_bytes()), Statement::parse(sql.as_bytes()));
                }
                let write = format!("UPDATE {sql}");
                assert!(matches!(
                    Statement::parse(write.as_bytes()),
                    Statement::Opaque | Statement::LoneWrite(_)
                ));
            }
        }
    }

    pub mod sql {
        mod calendar;
        mod cell;
        mod key;
        mod lexer;

        pub(crate) use self::calendar::{Date, Interval, MICROS_IN_A_DAY, Time};
        pub(crate) use self::cell::Cell;
        pub(crate) use self::key::{KeyType, inet6};
        use self::lexer::{Syntax, Token, tokenize};

        /// Lower than the real one, which would spend the run on clearing buffers.
        pub const MAX_ROW_LEN: usize = 64 << 10;

        /// Each token reads the same alone, and any text can be quoted as a name.
        pub fn check_query(sql: &str, dialect: u8) {
            let syntax = &Syntax {
                name_quote: if dialect == 1 { '"' } else { '`' },
                name_openers: ["`", "\"", "`\"["][usize::from(dialect)],
                string_quotes: if dialect == 0 { "'\"" } else { "'" },
                backslash_escapes: dialect == 0,
                hash_comments: dialect == 0,
                nested_comments: dialect == 1,
                dollars: dialect == 1,
                folds_to_lower_case: dialect == 1,
            };
            for (token, range) in tokenize(sql, syntax).unwrap_or_default() {
                // The colon of `:=` is a marker when alone.
                if token != Token::Symbol(":") {
                    assert_eq!(tokenize(&sql[range.clone()], syntax), Ok(vec![(token, 0..range.len())]));
                }
            }
            let quoted = syntax.quote(sql);
            assert_eq!(tokenize(&quoted, syntax), Ok(vec![(Token::QuotedName(sql.into()), 0..quoted.len())]));
        }
    }
}

// The connectors keep their parsers private, so these are compiled here among the few names that they use.
use connect::{follow, mysql, sql, table_name};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    mysql::changes::check_events(data);
    if let Ok(text) = str::from_utf8(data) {
        mysql::changes::check_statement(text);
        for dialect in 0..3 {
            sql::check_query(text, dialect);
        }
    }
});
