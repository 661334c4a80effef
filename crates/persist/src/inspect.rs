//! Reading a snapshot to learn what a load would make of it, without keeping any of it.
//!
//! A value can be larger than memory, and its size is not known until it has been passed. So one reader goes a
//! record ahead and skips every value, and a second decodes those that the first found small.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use std::time::SystemTime;

use tidewall_rdb::{Error, Reader, Record};
use tidewall_store::{Store, StoreOptions};

use crate::aux_fields::{AuxField, NEWER_FIELD};
use crate::load::describe_library;
use crate::value::Decoded;

/// In the file. Compression and packing can make it a few hundred times larger in memory.
const LARGEST_DECODED: u64 = 128 << 10;

pub enum Item<'a> {
    /// A key that has not expired. It takes about `memory` bytes, or more if it is large.
    Key { db: u64, name: &'a [u8], memory: u64 },
    /// Something that a load would stop at or leave out, with its key's name if it is a value.
    Unsupported { what: String, name: Option<&'a [u8]> },
}

/// Gives each item of the file to `visit`. `add_library` is as for a load.
pub fn inspect(
    path: &Path,
    add_library: impl Fn(&[u8]) -> Result<(), String>,
    mut visit: impl FnMut(Item),
) -> Result<(), Error> {
    let open = || {
        let file = File::open(path)?;
        let len = file.metadata()?.len();
        Reader::new(BufReader::new(file), len)
    };
    let mut scout = open()?;
    let mut reader = open()?;
    let mut options = StoreOptions::default();
    options.threads = 1;
    let scratch = Store::new(&options);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let is_live = |deadline: Option<i64>| deadline.is_none_or(|deadline| deadline >= now as i64);
    let mut filter: Option<(u64, Vec<u8>, u64)> = None;
    loop {
        let size = skip_record(&mut scout)?;
        let record = reader.next_record()?;
        let field = match &record {
            Record::Aux { name, value } => AuxField::parse(name, value)?,
            _ => None,
        };
        // A filter is whole when a record comes that is not one of its pieces.
        if let Some((db, name, memory)) = filter.take_if(|_| !matches!(field, Some(AuxField::FilterPiece(_))))
        {
            visit(Item::Key { db, name: &name, memory });
        }
        match field {
            Some(AuxField::Filter { db, name, deadline, .. }) if is_live(deadline) => {
                filter = Some((db, name.to_vec(), size));
            }
            Some(AuxField::FilterPiece(_)) => filter.iter_mut().for_each(|(_, _, memory)| *memory += size),
            Some(AuxField::NewerVersion) => visit(Item::Unsupported { what: NEWER_FIELD.into(), name: None }),
            Some(AuxField::Filter { .. } | AuxField::SourceKeys { .. }) | None => {}
        }
        match record {
            Record::Key { deadline, value, .. } if !is_live(deadline) => value.skip()?,
            Record::Key { name, value, .. } if !Decoded::supports(value.kind()) => {
                visit(Item::Unsupported { what: value.kind().to_string(), name: Some(&name) });
                value.skip()?;
            }
            Record::Key { db, name, value, .. } if size > LARGEST_DECODED => {
                value.skip()?;
                visit(Item::Key { db, name: &name, memory: size });
            }
            Record::Key { db, name, value, .. } => {
                if let Some(memory) = measure(&scratch, &name, Decoded::read(value, usize::MAX)?, now) {
                    visit(Item::Key { db, name: &name, memory });
                }
            }
            Record::Library(code) => {
                if let Err(why) = add_library(&code) {
                    visit(Item::Unsupported { what: describe_library(&code, &why), name: None });
                }
            }
            Record::Unsupported(what) => visit(Item::Unsupported { what, name: None }),
            Record::Aux { .. } => {}
            Record::End => return Ok(()),
        }
    }
}

/// Gives the record's size in the file.
fn skip_record(reader: &mut Reader<impl Read>) -> Result<u64, Error> {
    let before = reader.remaining();
    if let Record::Key { value, .. } = reader.next_record()? {
        value.skip()?;
    }
    Ok(before - reader.remaining())
}

/// Gives nothing for a value that makes no key, such as an empty collection.
fn measure(scratch: &Store, name: &[u8], value: Decoded, now: u64) -> Option<u64> {
    let key = scratch.key(scratch.database(0)?, name);
    let mut locked = scratch.lock(&[key], now);
    value.store(&mut locked, &key, None).ok()?;
    let memory = locked.peek(&key)?.memory();
    locked.remove(&key);
    Some(memory as u64)
}
