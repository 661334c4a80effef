//! The messages of a logical replication stream: pgoutput's version 1, with values as text.
//!
//! In that version a transaction is sent whole and after its commit, so a change is never taken back.

use std::iter;

use tokio_postgres::types::Oid;

use crate::postgres::record::Input;

/// A position in the log.
pub(crate) type Lsn = u64;
/// A transaction's number, which wraps.
pub(crate) type Xid = u32;

#[derive(Debug, PartialEq)]
pub(super) struct StreamMessage<'a> {
    pub position: Lsn,
    pub event: Event<'a>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Event<'a> {
    Keepalive {
        wants_reply: bool,
    },
    Begin {
        xid: Xid,
    },
    Commit,
    /// Comes before a table's first change, and again whenever its columns may differ.
    Relation {
        table: Oid,
        columns: Vec<Column>,
    },
    Row {
        table: Oid,
        change: Change<'a>,
    },
    Truncate {
        tables: Vec<Oid>,
    },
    /// A Type or an Origin message.
    Ignored,
}

#[derive(Debug, PartialEq)]
pub(super) struct Column {
    /// In the stream's encoding.
    pub name: Vec<u8>,
    pub type_oid: Oid,
    pub is_in_identity: bool,
}

/// An old row holds only the columns of the replica identity.
#[derive(Debug, PartialEq)]
pub(super) enum Change<'a> {
    Insert {
        new: Tuple<'a>,
    },
    /// The old row is left out if its identity stayed the same.
    Update {
        old: Option<Tuple<'a>>,
        new: Tuple<'a>,
    },
    Delete {
        old: Tuple<'a>,
    },
}

/// A row's values, without those that lay past the end of a frame that was cut short.
pub(super) type Tuple<'a> = Vec<Value<'a>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Value<'a> {
    Null,
    /// Stored out of line, and left alone by the update.
    Unchanged,
    Text(&'a [u8]),
}

/// `None` if it is malformed or of an unknown kind.
pub(super) fn parse(frame: &[u8]) -> Option<StreamMessage<'_>> {
    let mut input = Input(frame);
    let tag = byte(&mut input)?;
    let position = input.array().map(Lsn::from_be_bytes)?;
    let event = match tag {
        b'k' => {
            let _sent_at = input.i64()?;
            Event::Keepalive { wants_reply: byte(&mut input)? != 0 }
        }
        b'w' => {
            let _end_of_log = input.i64()?;
            let _sent_at = input.i64()?;
            event(&mut input)?
        }
        _ => return None,
    };
    Some(StreamMessage { position, event })
}

/// Tells the server that it may forget all before `position`.
pub(super) fn acknowledgement(position: Lsn, wants_reply: bool) -> Vec<u8> {
    let written_flushed_applied = position.to_be_bytes().repeat(3);
    let no_time = [0; 8];
    [&b"r"[..], &written_flushed_applied, &no_time, &[wants_reply.into()]].concat()
}

fn event<'a>(input: &mut Input<'a>) -> Option<Event<'a>> {
    Some(match byte(input)? {
        b'B' => {
            let _commit_position = input.i64()?;
            let _committed_at = input.i64()?;
            Event::Begin { xid: input.array().map(Xid::from_be_bytes)? }
        }
        b'C' => Event::Commit,
        b'R' => {
            let table = input.oid()?;
            let _schema = string(input)?;
            let _name = string(input)?;
            let _identity = byte(input)?;
            let columns = (0..count(input)?).map(|_| column(input));
            Event::Relation { table, columns: columns.collect::<Option<_>>()? }
        }
        tag @ (b'I' | b'U' | b'D') => Event::Row { table: input.oid()?, change: change(tag, input)? },
        b'T' => {
            let count = input.i32()?;
            let _options = byte(input)?;
            Event::Truncate { tables: (0..count).map(|_| input.oid()).collect::<Option<_>>()? }
        }
        b'Y' | b'O' => Event::Ignored,
        _ => return None,
    })
}

fn change<'a>(tag: u8, input: &mut Input<'a>) -> Option<Change<'a>> {
    Some(match (tag, byte(input)?) {
        (b'I', b'N') => Change::Insert { new: tuple(input) },
        (b'U', b'N') => Change::Update { old: None, new: tuple(input) },
        (b'U', b'K' | b'O') => {
            let old = tuple(input);
            let _new_follows = byte(input);
            Change::Update { old: Some(old), new: tuple(input) }
        }
        (b'D', b'K' | b'O') => Change::Delete { old: tuple(input) },
        _ => return None,
    })
}

fn tuple<'a>(input: &mut Input<'a>) -> Tuple<'a> {
    let count = count(input).unwrap_or(0);
    let values: Tuple = iter::from_fn(|| value(input)).take(count).collect();
    if values.len() < count {
        // What remains is part of a value, and must not be read as another tuple.
        input.0 = &[];
    }
    values
}

fn value<'a>(input: &mut Input<'a>) -> Option<Value<'a>> {
    match byte(input)? {
        b'n' => Some(Value::Null),
        b'u' => Some(Value::Unchanged),
        b't' => input.value()?.map(Value::Text),
        _ => None,
    }
}

fn column(input: &mut Input) -> Option<Column> {
    let flags = byte(input)?;
    let name = string(input)?;
    let type_oid = input.oid()?;
    let _modifier = input.i32()?;
    Some(Column { name, type_oid, is_in_identity: flags & 1 != 0 })
}

fn byte(input: &mut Input) -> Option<u8> {
    input.array().map(u8::from_be_bytes)
}

fn count(input: &mut Input) -> Option<usize> {
    input.array().map(u16::from_be_bytes).map(usize::from)
}

fn string(input: &mut Input) -> Option<Vec<u8>> {
    let text = input.take(input.0.iter().position(|&byte| byte == 0)?)?;
    byte(input)?;
    Some(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(message: &[u8]) -> Vec<u8> {
        [&b"w"[..], &[0; 24], message].concat()
    }

    #[test]
    fn a_frame_that_is_cut_short_loses_values_and_invents_none() {
        // The second value looks like the start of a new tuple.
        let whole = frame(b"U\0\0\0\x07O\0\x02t\0\0\0\x01at\0\0\0\x06N\0\x01nnnN\0\x02t\0\0\0\x01cu");
        let all_old = [Value::Text(b"a"), Value::Text(b"N\0\x01nnn")];
        let all_new = [Value::Text(b"c"), Value::Unchanged];
        for len in frame(b"U\0\0\0\x07O").len()..=whole.len() {
            let Event::Row { table: 7, change: Change::Update { old: Some(old), new } } =
                parse(&whole[..len]).unwrap().event
            else {
                panic!("{len} bytes are not an update");
            };
            assert!(all_old.starts_with(&old) && all_new.starts_with(&new), "{len}: {old:?} {new:?}");
            assert_eq!(new.len() == 2, len == whole.len());
        }
    }

    #[test]
    fn an_unknown_message_is_not_passed_over() {
        assert_eq!(parse(&frame(b"S\0\0\0\x01\x01")), None);
    }
}
