//! When snapshots are loaded and saved.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tidewall_persist::{
    Contents, Existing, LoadOptions, Save, SaveError, SaveMode, SaveOptions, Saver, SnapshotFile, Unsupported,
};
use tidewall_settings::Settings;
use tidewall_store::Policy;
use tokio::sync::watch;

use crate::state::functions::{Policy as LibraryPolicy, RESTORE_TIME};
use crate::state::server::{Server, tuning_of};
use crate::state::shutdown::ShutdownState;
use crate::state::version::REDIS_VERSION;

#[derive(Default)]
pub(crate) struct Persistence {
    pub saver: Saver,
    pub(super) shutdown: Mutex<ShutdownState>,
    /// Whether a SYNC's snapshot is being written or sent.
    pub is_syncing: watch::Sender<bool>,
    /// How many SYNCs have begun.
    pub syncs: AtomicU64,
    has_rules: AtomicBool,
    began_from_snapshot: AtomicBool,
}

impl Persistence {
    pub(crate) fn configure(&self, settings: &Settings) {
        self.has_rules.store(!settings.save.is_empty(), Relaxed);
    }
}

impl Server {
    /// Loads the snapshot, if there is one. Call it within a runtime, before any client is answered.
    pub fn load_snapshot(&self) -> Result<(), String> {
        let file = self.snapshot_file();
        if !file.folder.is_dir() {
            tracing::warn!(
                "'dir' is {}, which is not a folder, so no snapshot can be saved",
                file.folder.display()
            );
        }
        let has_loaded = self
            .read_snapshot(Existing::Refuse)
            .map_err(|error| format!("{error}\nThe file is untouched. To start without it, move it away."))?;
        file.remove_leftovers();
        if !has_loaded {
            return Ok(());
        }
        self.persistence.began_from_snapshot.store(true, Relaxed);
        self.configure(|settings| {
            settings.save_by_default();
            Ok(())
        })
    }

    /// Loads the snapshot, warms its source keys on the current runtime, and says whether there was one.
    pub(crate) fn read_snapshot(&self, existing: Existing) -> Result<bool, String> {
        let unsupported =
            if self.settings().rdb_skip_unsupported { Unsupported::Skip } else { Unsupported::Refuse };
        let policy =
            if existing == Existing::Replace { LibraryPolicy::Replace } else { LibraryPolicy::Append };
        let add_library =
            |code: &[u8]| self.functions.load(self.shield.store(), code, policy, RESTORE_TIME).map(drop);
        let options = LoadOptions { unsupported, existing, add_library: &add_library };
        // Nothing may be evicted to make room. The same keys never pack quite the same way twice, so the snapshot
        // of a full cache needs a little slack to fit again.
        let mut tuning = tuning_of(&self.settings());
        tuning.policy = Policy::NoEviction;
        tuning.limit = tuning.limit.map(|limit| limit.saturating_add(limit / 16));
        self.shield.store().tune(tuning);
        let outcome =
            tidewall_persist::load(&self.persistence.saver, &self.shield, &self.snapshot_file(), options);
        self.shield.store().tune(tuning_of(&self.settings()));

        let Some(loaded) = outcome? else { return Ok(false) };
        if loaded.keys + loaded.libraries > 0 && self.fleet.get().is_some() {
            tracing::warn!(
                "with [shared], clients see the shared Redis and not these keys or functions; load the file there"
            );
            self.functions.flush(self.shield.store());
            self.keep_snapshot();
        }
        for source in self.shield.sources() {
            source.warm_remembered();
        }
        Ok(true)
    }

    /// Whether it loaded a snapshot at the start. It then saves by default, or deleted keys would come back.
    pub fn began_from_snapshot(&self) -> bool {
        self.persistence.began_from_snapshot.load(Relaxed)
    }

    /// Makes the next save keep the present file under another name.
    pub fn keep_snapshot(&self) {
        self.persistence.saver.keep_file();
    }

    /// Begins a save in the background, if a rule or a transaction has asked for one. It may block briefly.
    pub fn save_if_due(&self) {
        let saver = &self.persistence.saver;
        let is_due = self.has_save_rules() && {
            let rules = self.settings().save.clone();
            let changes = self.changes();
            saver.status().is_due(&rules, changes)
        };
        let is_scheduled = saver.status().is_scheduled;
        if (is_due || is_scheduled)
            && let Some(save) = self.begin_save(SaveMode::Background)
        {
            // A request that came after the flag was read may be newer than this snapshot, so it must stay.
            if is_scheduled {
                saver.clear_schedule();
            }
            save.spawn();
        }
    }

    /// Marks a snapshot's instant, unless another save is running. No lock may be held.
    pub(crate) fn begin_save(&self, mode: SaveMode) -> Option<Save> {
        self.begin_snapshot(mode, Contents::All)
    }

    /// The same for a snapshot that is sent to a client.
    pub(crate) fn begin_export(&self, contents: Contents) -> Option<Save> {
        self.begin_snapshot(SaveMode::Foreground, contents)
    }

    fn begin_snapshot(&self, mode: SaveMode, contents: Contents) -> Option<Save> {
        // Those of a fleet's node are only copies.
        let libraries = || match self.fleet.get() {
            Some(_) => Vec::new(),
            None => self.functions.libraries().iter().map(|library| Arc::clone(&library.code)).collect(),
        };
        let options = SaveOptions {
            target: self.snapshot_file(),
            mode,
            contents,
            changes: self.changes(),
            redis_version: REDIS_VERSION,
            libraries: &libraries,
        };
        Save::begin(&self.persistence.saver, &self.shield, options)
    }

    /// Saves on this thread, in place of any save that is running.
    pub(crate) fn save_now(&self) -> Result<(), SaveError> {
        loop {
            self.persistence.saver.abandon();
            if let Some(save) = self.begin_save(SaveMode::Foreground) {
                return save.finish();
            }
        }
    }

    /// What the `save` rules count. No shard may be held.
    pub(crate) fn changes(&self) -> u64 {
        self.clients.totals().writes + self.shield.store().source_key_changes()
    }

    pub(crate) fn has_save_rules(&self) -> bool {
        self.persistence.has_rules.load(Relaxed)
    }

    fn snapshot_file(&self) -> SnapshotFile {
        let settings = self.settings();
        SnapshotFile::new(settings.dir.clone(), settings.dbfilename.clone())
    }
}
