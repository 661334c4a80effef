//! One save, from its instant to the rename. Only one runs at a time.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;
use tidewall_store::Snapshot;
use tokio::sync::{oneshot, watch};

use super::file::Place;
use super::recording::Recording;
use super::status::{Running, Status};
use crate::state::server::Server;

/// How often a thread that cannot await looks whether another save has ended.
const LOOK_EVERY: Duration = Duration::from_millis(2);

#[derive(Debug, thiserror::Error)]
#[error("cannot save {path}: {cause}")]
pub(super) struct SaveError {
    path: String,
    cause: io::Error,
}

pub(super) struct Save {
    place: Place,
    /// A save that could not begin ends as any failed one does.
    work: io::Result<Work>,
    turn: Turn,
}

struct Work {
    snapshot: Snapshot,
    recording: Arc<Recording>,
    file: NamedTempFile,
}

/// The right to save. Dropping it records the outcome.
struct Turn {
    status: watch::Sender<Status>,
    /// The count of writes that the snapshot is sure to hold.
    writes: u64,
    /// Whether keys were left out before the snapshot's instant.
    keeps_file: bool,
    has_saved: bool,
}

impl Save {
    /// Marks the snapshot's instant, unless another save is running. No lock may be held.
    pub(super) fn begin(server: &Server, is_background: bool) -> Option<Self> {
        let store = server.shield.store();
        let status = server.persistence.status.clone();
        if status.borrow().running.is_some() {
            return None;
        }
        let place = Place::of(&server.settings());
        let writes = server.clients.totals().writes;
        let prepared = place.temporary().and_then(|file| {
            let recording = Recording::new(file.as_file().try_clone()?, store.budget(), server.shield.now())?;
            Ok((Arc::new(recording), file))
        });
        // The store is taken before the turn, since a thread that owns the store may be waiting for the turn.
        let _exclusive = store.exclusively();
        let claim = |status: &mut Status| {
            let is_free = status.running.is_none();
            status.running.get_or_insert(Running {
                is_background,
                is_abandoned: false,
                since: Instant::now(),
            });
            is_free
        };
        if !status.send_if_modified(claim) {
            return None;
        }
        let work = prepared.and_then(|(recording, file)| {
            let snapshot = store.snapshot(recording.clone(), server.shield.now());
            Ok(Work { snapshot: snapshot.ok_or(io::ErrorKind::ResourceBusy)?, recording, file })
        });
        let keeps_file = status.borrow().must_keep_file;
        Some(Self { place, work, turn: Turn { status, writes, keeps_file, has_saved: false } })
    }

    /// Saves on this thread, in place of any save that is running.
    pub(super) fn now(server: &Server) -> Result<(), SaveError> {
        loop {
            Self::abandon(server);
            if let Some(save) = Self::begin(server, false) {
                return save.finish();
            }
        }
    }

    /// Stops a save that runs in the background, and waits until no save runs.
    pub(super) fn abandon(server: &Server) {
        let status = &server.persistence.status;
        while status.borrow().running.is_some() {
            status.send_modify(|status| {
                status.running.iter_mut().for_each(|it| it.is_abandoned = it.is_background)
            });
            std::thread::sleep(LOOK_EVERY);
        }
    }

    /// Finishes on a thread of its own.
    pub(super) fn spawn(self) -> oneshot::Receiver<Result<(), SaveError>> {
        let (sender, outcome) = oneshot::channel();
        if let Err(error) =
            std::thread::Builder::new().name("save".into()).spawn(|| sender.send(self.finish()))
        {
            tracing::error!("cannot start a thread for saving: {error}");
        }
        outcome
    }

    fn finish(self) -> Result<(), SaveError> {
        let Self { place, work, mut turn } = self;
        let path = place.path().display().to_string();
        let started = Instant::now();
        let outcome = work.and_then(|work| work.write(&place, &turn));
        turn.has_saved = outcome.is_ok();
        match &outcome {
            Ok(keys) => tracing::info!("saved {keys} keys to {path} in {:.1?}", started.elapsed()),
            Err(_) if turn.is_abandoned() => tracing::info!("gave up the save that was running"),
            Err(cause) => tracing::error!("cannot save {path}: {cause}"),
        }
        outcome.map(drop).map_err(|cause| SaveError { path, cause })
    }
}

impl Work {
    fn write(self, place: &Place, turn: &Turn) -> io::Result<u64> {
        let Self { mut snapshot, recording, file } = self;
        let mut spare = Vec::new();
        while snapshot.advance() {
            recording.drain(&mut spare)?;
            if turn.is_abandoned() {
                return Err(io::ErrorKind::Interrupted.into());
            }
        }
        let keys = recording.finish()?;
        if turn.keeps_file {
            place.keep()?;
            turn.status.send_modify(|status| status.must_keep_file = false);
        }
        place.replace_with(file)?;
        Ok(keys)
    }
}

impl Turn {
    fn is_abandoned(&self) -> bool {
        self.status.borrow().running.is_some_and(|running| running.is_abandoned)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.status.send_modify(|status| status.end_save(self.has_saved.then_some(self.writes)));
    }
}
