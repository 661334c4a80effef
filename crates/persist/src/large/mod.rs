//! Values that the store hands over in [pieces](tidewall_store::pieces).
//!
//! In the file a value must be one run of bytes, while its pieces come in any order and among other keys. So each piece
//! is encoded into the *spool*, a second file with no name. At the end the saving thread, which then holds no shard,
//! copies them into the holes of each value's [`Outline`].

mod outline;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Write};
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tidewall_rdb::Writer;
use tidewall_store::pieces::{Piece, PieceRecorder};
use tidewall_store::{Budget, Charge, Entry, Purpose};

use self::outline::Outline;
use crate::buffered::BufferedFile;

/// With the spare room of its list, and what the value keeps to know that it is recorded.
const BYTES_PER_EXTENT: usize = 2 * size_of::<Extent>() + 64;
const BYTES_PER_VALUE: usize = 512;

pub(crate) struct LargeValues {
    spool: Arc<Mutex<Spool>>,
    values: Vec<Arc<LargeValue>>,
}

struct LargeValue {
    number: usize,
    outline: Outline,
    spool: Arc<Mutex<Spool>>,
}

pub(crate) struct Spool {
    writer: Writer<BufferedFile<SpoolFile>>,
    extents: Vec<Extent>,
    failure: Option<io::Error>,
    charge: Charge,
}

/// It is created at its first use, when as a rule no shard is held. That can take long on a busy disk.
struct SpoolFile {
    folder: PathBuf,
    file: Option<File>,
}

impl SpoolFile {
    fn open(&mut self) -> io::Result<&mut File> {
        Ok(match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.folder)?),
        })
    }
}

impl Write for SpoolFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.open()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Where in the spool some pieces are that follow each other in a value.
struct Extent {
    value: usize,
    section: usize,
    places: RangeInclusive<u128>,
    bytes: Range<u64>,
}

impl LargeValues {
    pub(crate) fn new(folder: &Path, buffer_size: usize, budget: &Arc<Budget>) -> Self {
        let file = SpoolFile { folder: folder.into(), file: None };
        let writer = Writer::fragment(BufferedFile::new(file, buffer_size));
        let charge = budget.charge(Purpose::Pending, buffer_size);
        let spool = Spool { writer, extents: Vec::new(), failure: None, charge };
        Self { spool: Arc::new(Mutex::new(spool)), values: Vec::new() }
    }

    pub(crate) fn spool(&self) -> Arc<Mutex<Spool>> {
        Arc::clone(&self.spool)
    }

    /// Gives what takes the value's pieces.
    pub(crate) fn add(&mut self, db: usize, entry: Entry) -> io::Result<Weak<dyn PieceRecorder>> {
        let outline = Outline::of(db, entry)?;
        self.spool.lock().charge_more(BYTES_PER_VALUE + outline.memory());
        let value = Arc::new(LargeValue { number: self.values.len(), outline, spool: self.spool() });
        let recorder = Arc::downgrade(&value);
        self.values.push(value);
        Ok(recorder)
    }

    /// A value holds on to its recorder until it has given all of its pieces.
    pub(crate) fn awaits_pieces(&mut self) -> bool {
        self.values.iter_mut().any(|value| Arc::get_mut(value).is_none())
    }

    /// Writes every value whole. `buffer` is for the copying, and `check` may end that.
    pub(crate) fn write_to(
        self,
        out: &mut Writer<impl Write>,
        buffer: &mut Vec<u8>,
        check: impl Fn() -> io::Result<()>,
    ) -> io::Result<()> {
        let spool = &mut *self.spool.lock();
        spool.check()?;
        spool.writer.get_mut().flush()?;
        spool.extents.sort_unstable_by_key(|extent| (extent.value, extent.section, *extent.places.start()));
        buffer.resize(buffer.capacity().max(64 << 10), 0);
        let mut file = spool.writer.get_mut().file.lock();
        let file = file.open()?;
        let mut extents = spool.extents.iter().peekable();
        for value in &self.values {
            value.outline.fill(out, |section, out| {
                let is_next = |extent: &&Extent| (extent.value, extent.section) == (value.number, section);
                while let Some(Extent { bytes, .. }) = extents.next_if(is_next) {
                    for start in bytes.clone().step_by(buffer.len()) {
                        let len = (bytes.end - start).min(buffer.len() as u64) as usize;
                        file.read_exact_at(&mut buffer[..len], start)?;
                        out.write_all(&buffer[..len])?;
                        check()?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

impl Spool {
    /// As [`BufferedFile::drain`].
    pub(crate) fn drain(spool: &Mutex<Self>, spare: &mut Vec<u8>) -> io::Result<()> {
        let mut spool = spool.lock();
        spool.check()?;
        BufferedFile::drain(spool, |spool| spool.writer.get_mut(), spare)
    }

    fn check(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn charge_more(&mut self, bytes: usize) {
        self.charge.set(self.charge.bytes() + bytes);
    }

    /// The walk's pieces mostly come in order, and so share an extent.
    fn add(&mut self, extent: Extent) {
        let is_followed = |last: &&mut Extent| {
            (last.value, last.section) == (extent.value, extent.section)
                && last.places.end().checked_add(1) == Some(*extent.places.start())
        };
        if let Some(last) = self.extents.last_mut().filter(is_followed) {
            last.places = *last.places.start()..=*extent.places.end();
            last.bytes.end = extent.bytes.end;
        } else {
            self.extents.push(extent);
            self.charge_more(BYTES_PER_EXTENT);
        }
    }
}

impl PieceRecorder for LargeValue {
    fn record(&self, section: usize, places: RangeInclusive<u128>, piece: Piece) {
        let mut spool = self.spool.lock();
        if spool.failure.is_none() {
            let start = spool.writer.get_mut().position();
            spool.failure = self.outline.encode(piece, &mut spool.writer).err();
            let bytes = start..spool.writer.get_mut().position();
            spool.add(Extent { value: self.number, section, places, bytes });
        }
    }

    fn lose(&self) {
        self.spool.lock().failure = Some(io::Error::other("a large value went before all of it was saved"));
    }
}
