//! Turning the entries that the store hands over into a file, through a buffer of a fixed size.
//!
//! Entries come under the locks of their shards, so the saving thread does the writing, between slices and
//! with no shard held. Only when the buffer is full does whoever is recording have to write it out.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tidewall_rdb::{Checksummed, Writer};
use tidewall_store::{Budget, Charge, Entry, Home, Purpose, Recorder, Value, packed};

use super::{extras, value};
use crate::commands::{REDIS_VERSION, TIDEWALL_VERSION};

/// A 128th of the memory limit, within these bounds.
const BUFFER: std::ops::RangeInclusive<usize> = 64 << 10..=1 << 20;
/// The bytes of source keys' names that go in one field.
const NAMES: usize = 16 << 10;

pub(super) struct Recording {
    draft: Mutex<Draft>,
    /// Taken after `draft`, and before that is released, which keeps the bytes in order.
    file: Arc<Mutex<Checksummed<File>>>,
    _buffers: Charge,
}

struct Draft {
    writer: Writer<Spool>,
    names: Vec<u8>,
    db_of_names: usize,
    keys: u64,
    failure: Option<io::Error>,
}

struct Spool {
    buffer: Vec<u8>,
    file: Arc<Mutex<Checksummed<File>>>,
}

impl Recording {
    pub(super) fn new(file: File, budget: &Arc<Budget>, now: u64) -> io::Result<Self> {
        let size = (budget.limit().unwrap_or(usize::MAX) / 128).clamp(*BUFFER.start(), *BUFFER.end());
        let file = Arc::new(Mutex::new(Checksummed::new(file)));
        let mut writer = Writer::file(Spool { buffer: Vec::with_capacity(size), file: Arc::clone(&file) })?;
        writer.aux("redis-ver", &[REDIS_VERSION.as_bytes()])?;
        writer.aux("tidewall-ver", &[TIDEWALL_VERSION.as_bytes()])?;
        writer.aux("ctime", &[(now / 1000).to_string().as_bytes()])?;
        let draft = Mutex::new(Draft { writer, names: Vec::new(), db_of_names: 0, keys: 0, failure: None });
        Ok(Self { draft, file, _buffers: budget.charge(Purpose::Pending, 2 * (size + NAMES)) })
    }

    /// Writes out the buffer if it is a quarter full, leaving `spare` in its place for those who record.
    pub(super) fn drain(&self, spare: &mut Vec<u8>) -> io::Result<()> {
        let mut draft = self.draft.lock();
        draft.check()?;
        let buffer = &mut draft.writer.get_mut().buffer;
        if buffer.len() < buffer.capacity() / 4 {
            return Ok(());
        }
        spare.clear();
        spare.reserve_exact(buffer.capacity());
        std::mem::swap(buffer, spare);
        let mut file = self.file.lock();
        drop(draft);
        file.write_all(spare)
    }

    /// Ends the file once every entry has been recorded, and gives the number of keys in it.
    pub(super) fn finish(&self) -> io::Result<u64> {
        let mut draft = self.draft.lock();
        draft.check()?;
        draft.write_names()?;
        draft.writer.end()?;
        draft.writer.get_mut().flush()?;
        self.file.lock().write_checksum()?;
        Ok(draft.keys)
    }
}

impl Recorder for Recording {
    fn record(&self, home: Home, entry: Entry) {
        let mut draft = self.draft.lock();
        if draft.failure.is_none() {
            draft.failure = draft.add(home, entry).err();
        }
    }
}

impl Draft {
    fn add(&mut self, Home { db, is_loaded }: Home, entry: Entry) -> io::Result<()> {
        let name = entry.key();
        let deadline = entry.deadline();
        if is_loaded {
            if db != self.db_of_names || self.names.len() >= NAMES {
                self.write_names()?;
                self.db_of_names = db;
            }
            packed::push(&mut self.names, name);
            return Ok(());
        }
        self.keys += 1;
        match entry.value() {
            Value::Filter(filter) => extras::write_filter(&mut self.writer, (db, name, deadline), filter),
            _ => value::encode(entry, self.writer.key(db as u64, name, deadline)?),
        }
    }

    fn write_names(&mut self) -> io::Result<()> {
        if !self.names.is_empty() {
            extras::write_source_keys(&mut self.writer, self.db_of_names, &self.names)?;
            self.names.clear();
        }
        Ok(())
    }

    fn check(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }
}

impl Write for Spool {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.buffer.capacity() {
            self.flush()?;
        }
        let taken = bytes.len().min(self.buffer.capacity() - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.lock().write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}
