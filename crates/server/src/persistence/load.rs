//! Loading the snapshot into an empty store: whole, or not at all.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::time::Instant;

use tidewall_rdb::{Error, Reader, Record};
use tidewall_shield::{Overlaps, Route, Source};
use tidewall_store::{Key, OutOfMemory, Policy, Purpose};

use super::extras::Extra;
use super::file::Place;
use super::filter::{self, Assembly};
use super::status::Loaded;
use super::value::Decoded;
use crate::state::server::{Server, tuning_of};

const BUFFER: usize = 128 << 10;
/// However full the store is, there is room to read a piece of a filter.
const LEAST_ROOM: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Format(Error),
    #[error("it does not fit in memory; raise 'maxmemory'")]
    TooLarge,
    #[error("it holds {0}, which Tidewall does not support; set 'rdb-skip-unsupported yes' to load the rest")]
    Unsupported(String),
    #[error("it uses database {0}; raise 'databases' above that")]
    NoSuchDatabase(u64),
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        if matches!(error, Error::TooLarge) { Self::TooLarge } else { Self::Format(error) }
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::Format(error.into())
    }
}

struct Loader<'s> {
    server: &'s Server,
    skips_unsupported: bool,
    /// The database and name of the key that is being read.
    current: Option<(u64, Vec<u8>)>,
    /// The current key's deadline and filter, while its pieces arrive.
    assembly: Option<(Option<i64>, Assembly)>,
    loaded: Loaded,
    overlaps: Overlaps,
    has_left_out: bool,
}

/// Loads the snapshot, has its source keys warmed on the current runtime, and says whether there was one. The
/// error is for the operator; the file is only ever read.
pub(super) fn load(server: &Server) -> Result<bool, String> {
    let path = Place::of(&server.settings()).path();
    let started = Instant::now();
    let file = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        file => file.map_err(|error| format!("cannot load {}: {error}", path.display()))?,
    };
    let mut loader = Loader {
        server,
        skips_unsupported: server.settings().rdb_skip_unsupported,
        current: None,
        assembly: None,
        loaded: Loaded::default(),
        overlaps: Overlaps::default(),
        has_left_out: false,
    };
    // Nothing may be evicted to make room. The same keys never pack quite the same way twice, so the snapshot
    // of a full cache needs a little slack to fit again.
    let store = server.shield.store();
    let mut tuning = tuning_of(&server.settings());
    tuning.policy = Policy::NoEviction;
    tuning.limit = tuning.limit.map(|limit| limit.saturating_add(limit / 16));
    store.tune(tuning);
    let outcome = loader.read(file);
    store.tune(tuning_of(&server.settings()));
    if outcome.is_err() || loader.has_left_out || !loader.overlaps.is_empty() {
        server.keep_snapshot();
    }
    outcome.map_err(|cause| format!("cannot load {}{}: {cause}", path.display(), loader.position()))?;
    loader.overlaps.take_over().map_err(|cause| format!("cannot load {}: {cause}", path.display()))?;

    let loaded = loader.loaded;
    tracing::info!("loaded {} keys from {} in {:.1?}", loaded.keys, path.display(), started.elapsed());
    if loaded.keys > 0 && server.fleet.get().is_some() {
        tracing::warn!("with [shared], clients see the shared Redis and not these keys; load the file there");
        server.keep_snapshot();
    }
    server.persistence.status.send_modify(|status| status.last_load = loaded);
    server.shield.sources().iter().for_each(Source::warm_remembered);
    Ok(true)
}

impl<'s> Loader<'s> {
    fn read(&mut self, file: File) -> Result<(), Cause> {
        let len = file.metadata()?.len();
        let mut reader = Reader::new(BufReader::with_capacity(BUFFER, file), len)?;
        while self.read_record(&mut reader)? {
            self.current.take_if(|_| self.assembly.is_none());
        }
        Ok(())
    }

    /// Says whether more follows.
    fn read_record(&mut self, reader: &mut Reader<impl Read>) -> Result<bool, Cause> {
        let room = self.room();
        let remaining = reader.remaining();
        reader.limit_strings(room);
        match reader.next_record()? {
            Record::Aux { name, value } => {
                Extra::parse(&name, &value)?.map_or(Ok(()), |extra| self.take_extra(extra, remaining))?;
            }
            _ if self.assembly.is_some() => return Err(filter::INCOMPLETE.into()),
            Record::Key { db, name, deadline, value } => {
                self.current = Some((db, name));
                self.store_current(Decoded::read(value, room)?, deadline)?;
            }
            Record::Unsupported(what) => self.leave_out(what)?,
            Record::End => return Ok(false),
        }
        Ok(true)
    }

    fn take_extra(&mut self, extra: Extra, remaining: u64) -> Result<(), Cause> {
        match (extra, self.assembly.take()) {
            (Extra::FilterPiece(piece), Some((deadline, mut assembly))) => {
                assembly.add(piece)?;
                if assembly.is_whole() {
                    return self.store_current(Decoded::Filter(assembly.finish()?), deadline);
                }
                self.assembly = Some((deadline, assembly));
            }
            (Extra::FilterPiece(_), None) | (_, Some(_)) => return Err(filter::INCOMPLETE.into()),
            (Extra::Filter { db, name, deadline, piece }, None) => {
                self.current = Some((db, name.to_vec()));
                self.assembly = Some((deadline, Assembly::begin(piece, self.room(), remaining)?));
            }
            (Extra::SourceKeys { db, names }, None) => {
                // A name that no source has any more is only forgotten.
                for name in names {
                    if let Some(Route::Origin(source)) = self.server.shield.route(db as usize, name) {
                        source.remember(name);
                    }
                }
            }
            (Extra::Later, None) => self.leave_out("a field from a later release".into())?,
        }
        Ok(())
    }

    fn store_current(&mut self, value: Decoded, deadline: Option<i64>) -> Result<(), Cause> {
        let (db, name) = self.current.as_ref().expect("a value follows its key");
        let now = self.server.shield.now();
        if deadline.is_some_and(|deadline| deadline < now as i64) {
            self.loaded.expired += 1;
            return Ok(());
        }
        if let Decoded::Unsupported(kind) = value {
            return self.leave_out(kind.to_string());
        }
        let (key, route) = self.locate(*db, name)?;
        if let Some(Route::Origin(source)) = route {
            self.overlaps.add(source, name);
            // Where Redis cached the row under this key, it is worth warming.
            if source.options().take_over {
                source.remember(name);
            }
            return Ok(());
        }
        let mut locked = self.server.shield.store().lock(&[key], now);
        if locked.peek(&key).is_some() {
            return Err(Error::Damaged("the key is there twice").into());
        }
        // Old releases of Redis could save an empty collection, which is no key.
        self.loaded.keys += u64::from(!value.is_empty_collection());
        value
            .store(&mut locked, &key, deadline.map(i64::cast_unsigned))
            .map_err(|OutOfMemory| Cause::TooLarge)
    }

    fn locate<'k>(&self, db: u64, name: &'k [u8]) -> Result<(Key<'k>, Option<&'s Route>), Cause> {
        let shield = &self.server.shield;
        let number = usize::try_from(db).unwrap_or(usize::MAX);
        let space = shield.store().database(number).ok_or(Cause::NoSuchDatabase(db))?;
        let route = shield.route(number, name);
        Ok((shield.store().key(route.map_or(space, Route::space), name), route))
    }

    fn leave_out(&mut self, what: String) -> Result<(), Cause> {
        if !self.skips_unsupported {
            return Err(Cause::Unsupported(what));
        }
        self.has_left_out = true;
        tracing::warn!("left {what} out of the load{}", self.position());
        Ok(())
    }

    /// What one value may take. Sources' values would give way to it.
    fn room(&self) -> usize {
        let budget = self.server.budget();
        let held = budget.used().saturating_sub(budget.held(Purpose::Loaded));
        budget.limit().map_or(usize::MAX, |limit| limit.saturating_sub(held).max(LEAST_ROOM))
    }

    fn position(&self) -> String {
        let Some((db, name)) = &self.current else { return String::new() };
        format!(", at key '{}' of database {db}", name[..name.len().min(256)].escape_ascii())
    }
}
