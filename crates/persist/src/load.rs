//! Loading the snapshot into the store: whole, or not at all.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::time::Instant;

use tidewall_rdb::{Error, Reader, Record};
use tidewall_shield::Shield;
use tidewall_shield::internal::{Overlaps, Route, RouteTable};
use tidewall_store::{Key, OutOfMemory, Purpose};

use crate::aux_fields::{AuxField, NEWER_FIELD};
use crate::file::SnapshotFile;
use crate::filter::{self, FilterBuilder};
use crate::saver::Saver;
use crate::status::LoadCounts;
use crate::value::Decoded;

const BUFFER: usize = 128 << 10;
/// However full the store is, there is room to read a piece of a filter.
const MIN_ROOM: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
enum LoadError {
    #[error(transparent)]
    Format(Error),
    #[error("it does not fit in memory; raise 'maxmemory'")]
    TooLarge,
    #[error("it holds {0}, which Tidewall does not support; set 'rdb-skip-unsupported yes' to load the rest")]
    Unsupported(String),
    #[error("it uses database {0}; raise 'databases' above that")]
    NoSuchDatabase(u64),
}

impl From<Error> for LoadError {
    fn from(error: Error) -> Self {
        if matches!(error, Error::TooLarge) { Self::TooLarge } else { Self::Format(error) }
    }
}

impl From<io::Error> for LoadError {
    fn from(error: io::Error) -> Self {
        Self::Format(error.into())
    }
}

/// What to do with a value or a field that Tidewall does not support.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unsupported {
    Refuse,
    Skip,
}

/// What to do with a key that the store has already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    Replace,
}

pub struct LoadOptions<'a> {
    pub unsupported: Unsupported,
    pub existing: Existing,
    /// Takes the code of each library of functions, or says why it cannot.
    pub add_library: &'a dyn Fn(&[u8]) -> Result<(), String>,
}

struct Loader<'s> {
    shield: &'s Shield,
    options: LoadOptions<'s>,
    /// The database and name of the key that is being read.
    current: Option<(u64, Vec<u8>)>,
    /// The current key's deadline and filter, while its pieces arrive.
    builder: Option<(Option<i64>, FilterBuilder)>,
    loaded: LoadCounts,
    overlaps: Overlaps,
    has_left_out: bool,
}

/// Loads the snapshot, and gives nothing if there is none. The keys of sources are only remembered, for a later
/// warm-up. The error is for the operator; the file is only ever read.
///
/// If keys are left out, the next save keeps the file.
pub fn load(
    saver: &Saver,
    shield: &Shield,
    file: &SnapshotFile,
    options: LoadOptions,
) -> Result<Option<LoadCounts>, String> {
    let path = file.path();
    let started = Instant::now();
    let file = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file.map_err(|error| format!("cannot load {}: {error}", path.display()))?,
    };
    let mut loader = Loader {
        shield,
        options,
        current: None,
        builder: None,
        loaded: LoadCounts::default(),
        overlaps: Overlaps::default(),
        has_left_out: false,
    };
    let outcome = loader.read(file);
    if outcome.is_err() || loader.has_left_out || !loader.overlaps.is_empty() {
        saver.keep_file();
    }
    outcome.map_err(|cause| format!("cannot load {}{}: {cause}", path.display(), loader.position()))?;
    loader.overlaps.take_over().map_err(|cause| format!("cannot load {}: {cause}", path.display()))?;

    let loaded = loader.loaded;
    tracing::info!("loaded {} keys from {} in {:.1?}", loaded.keys, path.display(), started.elapsed());
    saver.status.send_modify(|status| status.last_load = loaded);
    Ok(Some(loaded))
}

/// For a library that does not run.
pub(crate) fn describe_library(code: &[u8], why: &str) -> String {
    let first_line: Vec<_> = code.iter().copied().take_while(|&byte| byte != b'\n').take(128).collect();
    format!("the function library '{}' ({why:?})", first_line.escape_ascii())
}

impl Loader<'_> {
    fn read(&mut self, file: File) -> Result<(), LoadError> {
        let len = file.metadata()?.len();
        let mut reader = Reader::new(BufReader::with_capacity(BUFFER, file), len)?;
        while self.read_record(&mut reader)? {
            if self.builder.is_none() {
                self.current = None;
            }
        }
        Ok(())
    }

    /// Says whether more follows.
    fn read_record(&mut self, reader: &mut Reader<impl Read>) -> Result<bool, LoadError> {
        let room = self.room();
        let remaining = reader.remaining();
        reader.limit_strings(room);
        match reader.next_record()? {
            Record::Aux { name, value } => {
                if let Some(field) = AuxField::parse(&name, &value)? {
                    self.take_field(field, remaining)?;
                }
            }
            _ if self.builder.is_some() => return Err(filter::INCOMPLETE.into()),
            Record::Key { db, name, deadline, value } => {
                self.current = Some((db, name));
                self.store_current(Decoded::read(value, room)?, deadline)?;
            }
            Record::Library(code) => self.add_library(&code)?,
            Record::Unsupported(what) => self.leave_out(what)?,
            Record::End => return Ok(false),
        }
        Ok(true)
    }

    fn take_field(&mut self, field: AuxField, remaining: u64) -> Result<(), LoadError> {
        match (field, self.builder.take()) {
            (AuxField::FilterPiece(piece), Some((deadline, mut builder))) => {
                builder.add(piece)?;
                if builder.is_whole() {
                    return self.store_current(Decoded::Filter(builder.finish()?), deadline);
                }
                self.builder = Some((deadline, builder));
            }
            (AuxField::FilterPiece(_), None) | (_, Some(_)) => return Err(filter::INCOMPLETE.into()),
            (AuxField::Filter { db, name, deadline, piece }, None) => {
                self.current = Some((db, name.to_vec()));
                self.builder = Some((deadline, FilterBuilder::begin(piece, self.room(), remaining)?));
            }
            (AuxField::SourceKeys { db, names }, None) => {
                let routes = self.shield.routes();
                // A name that no source has any more is only forgotten.
                for name in names {
                    if let Some(source) = routes.source_of(db as usize, name) {
                        source.remember(name);
                    }
                }
            }
            (AuxField::NewerVersion, None) => self.leave_out(NEWER_FIELD.into())?,
        }
        Ok(())
    }

    fn add_library(&mut self, code: &[u8]) -> Result<(), LoadError> {
        let Err(why) = (self.options.add_library)(code) else {
            self.loaded.libraries += 1;
            return Ok(());
        };
        self.leave_out(describe_library(code, &why))
    }

    fn store_current(&mut self, value: Decoded, deadline: Option<i64>) -> Result<(), LoadError> {
        let (db, name) = self.current.as_ref().expect("a value follows its key");
        let now = self.shield.now();
        if deadline.is_some_and(|deadline| deadline < now as i64) {
            self.loaded.expired += 1;
            return Ok(());
        }
        if let Decoded::Unsupported(kind) = value {
            return self.leave_out(kind.to_string());
        }
        let routes = self.shield.routes();
        let (key, route) = self.locate(&routes, *db, name)?;
        if let Some(Route::Origin(source)) = route {
            self.overlaps.add(source, name);
            // Where Redis cached the row under this key, it is worth warming.
            if source.present_options().take_over {
                source.remember(name);
            }
            return Ok(());
        }
        let mut locked = self.shield.store().lock(&[key], now);
        if self.options.existing == Existing::Refuse && locked.peek(&key).is_some() {
            return Err(Error::Damaged("the key is there twice").into());
        }
        // Old releases of Redis could save an empty collection, which is no key.
        self.loaded.keys += u64::from(!value.is_empty_collection());
        value
            .store(&mut locked, &key, deadline.map(i64::cast_unsigned))
            .map_err(|OutOfMemory| LoadError::TooLarge)
    }

    fn locate<'r, 'k>(
        &self,
        routes: &'r RouteTable,
        db: u64,
        name: &'k [u8],
    ) -> Result<(Key<'k>, Option<&'r Route>), LoadError> {
        let shield = self.shield;
        let number = usize::try_from(db).unwrap_or(usize::MAX);
        let space = shield.store().database(number).ok_or(LoadError::NoSuchDatabase(db))?;
        let route = routes.route(number, name);
        Ok((shield.store().key(route.map_or(space, Route::space), name), route))
    }

    fn leave_out(&mut self, what: String) -> Result<(), LoadError> {
        if self.options.unsupported == Unsupported::Refuse {
            return Err(LoadError::Unsupported(what));
        }
        self.has_left_out = true;
        tracing::warn!("left {what} out of the load{}", self.position());
        Ok(())
    }

    /// What one value may take. Sources' values would be evicted for it.
    fn room(&self) -> usize {
        let budget = self.shield.store().budget();
        let held = budget.used().saturating_sub(budget.held(Purpose::Loaded));
        budget.limit().map_or(usize::MAX, |limit| limit.saturating_sub(held).max(MIN_ROOM))
    }

    fn position(&self) -> String {
        let Some((db, name)) = &self.current else { return String::new() };
        format!(", at key '{}' of database {db}", name[..name.len().min(256)].escape_ascii())
    }
}
