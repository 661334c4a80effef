//! One save, from its instant to the rename. Only one runs at a time.

use std::fs::File;
use std::io::{self, Seek};
use std::sync::Arc;
use std::time::Instant;

use tempfile::NamedTempFile;
use tidewall_shield::Shield;
use tidewall_store::Snapshot;
use tokio::sync::{oneshot, watch};

use crate::file::SnapshotFile;
use crate::saver::Saver;
use crate::status::{Running, SaveMode, Status};
use crate::writer::{Saved, SnapshotWriter};

pub struct SaveOptions<'a> {
    pub target: SnapshotFile,
    pub mode: SaveMode,
    pub contents: Contents,
    /// The server's count of changes. Read it before the save begins, so that the snapshot holds all of them.
    pub changes: u64,
    /// For the file's `redis-ver` field.
    pub redis_version: &'static str,
    /// Gives the code of each library of functions. It is called at the snapshot's instant.
    pub libraries: &'a dyn Fn() -> Vec<Arc<[u8]>>,
}

/// What goes into a snapshot.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Contents {
    #[default]
    All,
    Functions,
    Nothing,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot save {path}: {cause}")]
pub struct SaveError {
    path: String,
    cause: io::Error,
}

pub struct Save {
    target: SnapshotFile,
    /// A save that could not begin ends as any failed one does.
    work: io::Result<Work>,
    permit: SavePermit,
}

struct Work {
    /// There is none if keys are left out.
    snapshot: Option<Snapshot>,
    libraries: Vec<Arc<[u8]>>,
    writer: Arc<SnapshotWriter>,
    file: NamedTempFile,
}

/// The right to save. Dropping it records the outcome.
struct SavePermit {
    status: watch::Sender<Status>,
    /// The count of changes that the snapshot is sure to hold.
    changes: u64,
    /// Whether keys were left out before the snapshot's instant.
    keeps_file: bool,
    has_saved: bool,
}

impl Save {
    /// Marks the snapshot's instant, unless another save is running. No lock may be held.
    pub fn begin(saver: &Saver, shield: &Shield, options: SaveOptions) -> Option<Self> {
        let SaveOptions { target, mode, contents, changes, redis_version, libraries } = options;
        let store = shield.store();
        let status = saver.status.clone();
        if status.borrow().running.is_some() {
            return None;
        }
        let prepared = target.temporary().and_then(|file| {
            let writer = SnapshotWriter::new(
                file.as_file().try_clone()?,
                &target.folder,
                store.budget(),
                redis_version,
                shield.now(),
            )?;
            // Before the instant, so that a key which is warmed in between is saved twice and not lost.
            for source in shield.sources().iter().filter(|_| contents == Contents::All) {
                source.unwarmed_keys(|name| writer.add_source_key(source.options().db, name));
            }
            Ok((Arc::new(writer), file))
        });
        // The store is taken before the permit, since a thread that owns the store may be waiting for the permit.
        let _exclusive = store.exclusively();
        let claim = |status: &mut Status| {
            let is_free = status.running.is_none();
            status.running.get_or_insert(Running { mode, is_abandoned: false, since: Instant::now() });
            is_free
        };
        if !status.send_if_modified(claim) {
            return None;
        }
        let work = prepared.and_then(|(writer, file)| {
            let begin = || store.snapshot(writer.clone(), shield.now()).ok_or(io::ErrorKind::ResourceBusy);
            let snapshot = (contents == Contents::All).then(begin).transpose()?;
            let libraries = if contents == Contents::Nothing { Vec::new() } else { libraries() };
            Ok(Work { snapshot, libraries, writer, file })
        });
        let keeps_file = status.borrow().must_keep_file;
        Some(Self { target, work, permit: SavePermit { status, changes, keeps_file, has_saved: false } })
    }

    /// Finishes on a thread of its own.
    pub fn spawn(self) -> oneshot::Receiver<Result<(), SaveError>> {
        on_own_thread(|| self.finish())
    }

    /// As [`spawn`](Self::spawn), but it gives a file with no name, to be read. It does not count as a save.
    pub fn spawn_export(self) -> oneshot::Receiver<io::Result<File>> {
        let Self { work, permit, .. } = self;
        on_own_thread(move || {
            let mut file = work?.record(&permit)?.0.into_file();
            file.rewind()?;
            Ok(file)
        })
    }

    /// Writes the file on this thread.
    pub fn finish(self) -> Result<(), SaveError> {
        let Self { target, work, mut permit } = self;
        let path = target.path().display().to_string();
        let started = Instant::now();
        let outcome = work.and_then(|work| work.write(&target, &permit));
        permit.has_saved = outcome.is_ok();
        match &outcome {
            Ok(saved) => tracing::info!("saved {saved} to {path} in {:.1?}", started.elapsed()),
            Err(_) if permit.is_abandoned() => tracing::info!("gave up the save that was running"),
            Err(cause) => tracing::error!("cannot save {path}: {cause}"),
        }
        outcome.map(drop).map_err(|cause| SaveError { path, cause })
    }
}

fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (sender, outcome) = oneshot::channel();
    if let Err(error) = std::thread::Builder::new().name("save".into()).spawn(|| drop(sender.send(work()))) {
        tracing::error!("cannot start a thread for saving: {error}");
    }
    outcome
}

impl Work {
    /// Gives the whole temporary file, and what is in it.
    fn record(self, permit: &SavePermit) -> io::Result<(NamedTempFile, Saved)> {
        let Self { mut snapshot, libraries, writer, file } = self;
        for code in libraries {
            writer.add_library(&code)?;
        }
        let check = || if permit.is_abandoned() { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) };
        let mut spare = Vec::new();
        while snapshot.as_mut().is_some_and(Snapshot::advance) {
            writer.drain(&mut spare)?;
            check()?;
        }
        Ok((file, writer.finish(&mut spare, check)?))
    }

    fn write(self, target: &SnapshotFile, permit: &SavePermit) -> io::Result<Saved> {
        let (file, saved) = self.record(permit)?;
        if permit.keeps_file {
            target.keep()?;
            permit.status.send_modify(|status| status.must_keep_file = false);
        }
        target.replace_with(file)?;
        Ok(saved)
    }
}

impl SavePermit {
    fn is_abandoned(&self) -> bool {
        self.status.borrow().running.is_some_and(|running| running.is_abandoned)
    }
}

impl Drop for SavePermit {
    fn drop(&mut self) {
        self.status.send_modify(|status| status.end_save(self.has_saved.then_some(self.changes)));
    }
}
