//! A large value's record in the file, with a hole for each section of its elements.

use std::io::{self, Write};

use tidewall_rdb::{Head, StreamWriter, Writer};
use tidewall_store::pieces::Piece;
use tidewall_store::{Collection, Entry, Kind, Value};
use tidewall_types::hash::Hash;
use tidewall_types::list::List;
use tidewall_types::set::Set;
use tidewall_types::sorted_set::SortedSet;
use tidewall_types::stream::Stream;

use crate::value::stream;
use crate::{aux_fields, filter};

pub(super) struct Outline {
    bytes: Vec<u8>,
    /// Where each section goes among those.
    holes: Vec<usize>,
    /// The version of the format that the record needs.
    version: u16,
    form: Form,
}

/// What the encoding of a piece depends on, besides the piece.
#[derive(Clone, Copy)]
enum Form {
    Plain,
    TimedHash { earliest: u64 },
    Filter { version: u8 },
}

fn view<C: Collection>(entry: Entry<'_>) -> C::View<'_> {
    entry.view::<C>().expect("its kind is its type")
}

impl Outline {
    pub(super) fn of(db: usize, entry: Entry) -> io::Result<Self> {
        let mut out = Writer::fragment(Vec::new());
        let mut holes = Vec::new();
        let mut form = Form::Plain;
        let name = entry.key();
        let deadline = entry.deadline();
        let head = match entry.value() {
            Value::Text(_) => Some(Head::Text(entry.shared_text().expect("it is long").len())),
            Value::Collection(Kind::List) => Some(Head::List(view::<List>(entry).len())),
            Value::Collection(Kind::Set) => Some(Head::Set(view::<Set>(entry).len())),
            Value::Collection(Kind::SortedSet) => Some(Head::SortedSet(view::<SortedSet>(entry).len())),
            Value::Collection(Kind::Hash) => {
                let len = entry.with_view::<Hash, _>(|hash| hash.len()).expect("its kind is its type");
                Some(entry.first_part_deadline().map_or(Head::Hash(len), |earliest| {
                    form = Form::TimedHash { earliest };
                    Head::TimedHash { len, earliest }
                }))
            }
            Value::Collection(Kind::Stream) => {
                stream::encode_around(
                    view::<Stream>(entry),
                    out.key(db as u64, name, deadline)?,
                    |out, _| {
                        holes.push(out.get_mut().len());
                        Ok(())
                    },
                )?;
                None
            }
            Value::Filter(filter) => {
                form =
                    Form::Filter { version: aux_fields::begin_filter(&mut out, db, name, deadline, filter)? };
                holes.push(out.get_mut().len());
                None
            }
        };
        if let Some(head) = head {
            holes.push(out.key(db as u64, name, deadline)?.head(head)?.get_mut().len());
        }
        Ok(Self { bytes: std::mem::take(out.get_mut()), holes, version: out.version(), form })
    }

    pub(super) fn memory(&self) -> usize {
        self.bytes.capacity() + self.holes.capacity() * size_of::<usize>()
    }

    pub(super) fn encode(&self, piece: Piece, out: &mut Writer<impl Write>) -> io::Result<()> {
        match (piece, self.form) {
            (Piece::Text(text), _) => out.get_mut().write_all(text),
            (Piece::Chunk(cursor, chunk), Form::Filter { version }) => {
                aux_fields::write_filter_piece(out, version, &filter::piece(cursor, chunk))
            }
            (Piece::Chunk(..), _) => unreachable!("only a filter has chunks"),
            (Piece::Items(items), _) => each(items, |item| out.string(item)),
            (Piece::Fields(fields), Form::TimedHash { earliest }) => {
                each(fields, |((field, value), deadline)| out.timed_field(earliest, field, value, deadline))
            }
            (Piece::Fields(fields), _) => each(fields, |((field, value), _)| out.field(field, value)),
            (Piece::Scored(members), _) => each(members, |(member, score)| out.scored(member, score)),
            (Piece::Other(piece), _) => stream::encode_piece(piece, &mut StreamWriter::within(out)),
        }
    }

    /// Writes the record. `section` writes the elements of the one with that number.
    pub(super) fn fill<W: Write>(
        &self,
        out: &mut Writer<W>,
        mut section: impl FnMut(usize, &mut W) -> io::Result<()>,
    ) -> io::Result<()> {
        let out = out.take_fragment(self.version);
        let mut written = 0;
        for (number, &hole) in self.holes.iter().enumerate() {
            out.write_all(&self.bytes[written..hole])?;
            section(number, out)?;
            written = hole;
        }
        out.write_all(&self.bytes[written..])
    }
}

fn each<T>(mut elements: impl Iterator<Item = T>, write: impl FnMut(T) -> io::Result<()>) -> io::Result<()> {
    elements.try_for_each(write)
}
