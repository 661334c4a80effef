//! Turning the entries that the store hands over into a file, through a buffer of a fixed size.
//!
//! Entries come under the locks of their shards, so the saving thread does the writing, between slices and
//! with no shard held. A thread that records an entry writes the buffer out only if it is full.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tidewall_rdb::{Checksummed, Writer};
use tidewall_store::pieces::PieceRecorder;
use tidewall_store::{Budget, Charge, Entry, Placement, Purpose, Recorder, Value, packed};

use crate::buffered::BufferedFile;
use crate::large::{LargeValues, Spool};
use crate::{aux_fields, value};

/// A 128th of the memory limit, within these bounds.
const BUFFER: std::ops::RangeInclusive<usize> = 64 << 10..=1 << 20;
/// The bytes of source keys' names that go in one field.
const NAMES_PER_FIELD: usize = 16 << 10;

pub(crate) struct SnapshotWriter {
    encoder: Mutex<Encoder>,
    /// Where the spool of large values goes.
    folder: PathBuf,
    budget: Arc<Budget>,
    buffer_size: usize,
    _buffers: Charge,
}

/// What a file holds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Saved {
    keys: u64,
    source_keys: u64,
}

impl fmt::Display for Saved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.keys, self.source_keys) {
            (keys, 0) => write!(f, "{keys} keys"),
            (0, source_keys) => write!(f, "the names of {source_keys} source keys"),
            (keys, source_keys) => write!(f, "{keys} keys and the names of {source_keys} source keys"),
        }
    }
}

struct Encoder {
    writer: Writer<BufferedFile<Checksummed<File>>>,
    /// Present from the first such value on.
    large: Option<LargeValues>,
    names: Vec<u8>,
    db_of_names: usize,
    saved: Saved,
    failure: Option<io::Error>,
}

impl SnapshotWriter {
    pub(crate) fn new(
        file: File,
        folder: &Path,
        budget: &Arc<Budget>,
        redis_version: &str,
        now: u64,
    ) -> io::Result<Self> {
        let size = (budget.limit().unwrap_or(usize::MAX) / 128).clamp(*BUFFER.start(), *BUFFER.end());
        let mut writer = Writer::file(BufferedFile::new(Checksummed::new(file), size))?;
        writer.aux("redis-ver", &[redis_version.as_bytes()])?;
        writer.aux("tidewall-ver", &[env!("CARGO_PKG_VERSION").as_bytes()])?;
        writer.aux("ctime", &[(now / 1000).to_string().as_bytes()])?;
        let encoder = Mutex::new(Encoder {
            writer,
            large: None,
            names: Vec::new(),
            db_of_names: 0,
            saved: Saved::default(),
            failure: None,
        });
        let _buffers = budget.charge(Purpose::Pending, 2 * (size + NAMES_PER_FIELD));
        Ok(Self { encoder, folder: folder.into(), budget: Arc::clone(budget), buffer_size: size, _buffers })
    }

    /// Adds a source's key that is not in the store.
    pub(crate) fn add_source_key(&self, db: usize, name: &[u8]) {
        let mut encoder = self.encoder.lock();
        if encoder.failure.is_none() {
            encoder.failure = encoder.add_source_key(db, name).err();
        }
    }

    pub(crate) fn add_library(&self, code: &[u8]) -> io::Result<()> {
        self.encoder.lock().writer.library(code)
    }

    /// Writes out each buffer that is a quarter full, leaving `spare` in its place for new entries.
    pub(crate) fn drain(&self, spare: &mut Vec<u8>) -> io::Result<()> {
        let mut encoder = self.encoder.lock();
        encoder.check()?;
        let spool = encoder.large.as_ref().map(LargeValues::spool);
        BufferedFile::drain(encoder, |encoder| encoder.writer.get_mut(), spare)?;
        spool.map_or(Ok(()), |spool| Spool::drain(&spool, spare))
    }

    /// Ends the file once every entry has been recorded, and says what is in it.
    /// `check` may end it early.
    pub(crate) fn finish(
        &self,
        spare: &mut Vec<u8>,
        check: impl Fn() -> io::Result<()>,
    ) -> io::Result<Saved> {
        let mut encoder = self.encoder.lock();
        encoder.check()?;
        encoder.write_names()?;
        if let Some(large) = encoder.large.take() {
            large.write_to(&mut encoder.writer, spare, check)?;
        }
        encoder.writer.end()?;
        encoder.writer.get_mut().flush()?;
        let version = encoder.writer.version();
        encoder.writer.get_mut().file.lock().end_file(version)?;
        Ok(encoder.saved)
    }
}

impl Recorder for SnapshotWriter {
    fn record(&self, placement: Placement, entry: Entry) {
        let mut encoder = self.encoder.lock();
        if encoder.failure.is_none() {
            encoder.failure = encoder.add(placement, entry).err();
        }
    }

    fn record_in_pieces(&self, placement: Placement, entry: Entry) -> Option<Weak<dyn PieceRecorder>> {
        let encoder = &mut *self.encoder.lock();
        if encoder.failure.is_some() {
            return None;
        }
        let large = encoder
            .large
            .get_or_insert_with(|| LargeValues::new(&self.folder, self.buffer_size, &self.budget));
        let pieces = large.add(placement.db, entry).map_err(|error| encoder.failure = Some(error)).ok()?;
        encoder.saved.keys += 1;
        Some(pieces)
    }

    fn awaits_pieces(&self) -> bool {
        self.encoder.lock().large.as_mut().is_some_and(LargeValues::awaits_pieces)
    }

    fn abandon(&self) {
        let mut encoder = self.encoder.lock();
        encoder.failure = Some(io::ErrorKind::Interrupted.into());
        let large = encoder.large.take();
        // Closing a long file takes a while.
        drop(encoder);
        drop(large);
    }
}

impl Encoder {
    fn add(&mut self, Placement { db, is_loaded }: Placement, entry: Entry) -> io::Result<()> {
        let name = entry.key();
        let deadline = entry.deadline();
        if is_loaded {
            return self.add_source_key(db, name);
        }
        self.saved.keys += 1;
        match entry.value() {
            Value::Filter(filter) => aux_fields::write_filter(&mut self.writer, db, name, deadline, filter),
            _ => value::encode(entry, self.writer.key(db as u64, name, deadline)?),
        }
    }

    fn add_source_key(&mut self, db: usize, name: &[u8]) -> io::Result<()> {
        if db != self.db_of_names || self.names.len() >= NAMES_PER_FIELD {
            self.write_names()?;
            self.db_of_names = db;
        }
        packed::push(&mut self.names, name);
        self.saved.source_keys += 1;
        Ok(())
    }

    fn write_names(&mut self) -> io::Result<()> {
        if !self.names.is_empty() {
            aux_fields::write_source_keys(&mut self.writer, self.db_of_names, &self.names)?;
            self.names.clear();
        }
        Ok(())
    }

    fn check(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }
}
