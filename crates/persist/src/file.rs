//! Replacing the snapshot file so that, whatever happens, it is either the old one or the new one, whole.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use tempfile::NamedTempFile;

const TEMPORARY_SUFFIX: &str = ".partial";

/// Where the snapshot is kept.
pub struct SnapshotFile {
    pub folder: PathBuf,
    name: String,
}

impl SnapshotFile {
    pub fn new(folder: PathBuf, name: String) -> Self {
        Self { folder, name }
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }

    /// A file beside the snapshot, which is deleted when dropped. It is locked to show that it is in use.
    pub(crate) fn temporary(&self) -> io::Result<NamedTempFile> {
        let prefix = self.temporary_prefix();
        let mut builder = tempfile::Builder::new();
        // As for any new file, the umask decides who may read it.
        builder.prefix(&prefix).suffix(TEMPORARY_SUFFIX).permissions(Permissions::from_mode(0o666));
        let file = builder.tempfile_in(&self.folder)?;
        // Not every file system has locks. Without them, leftover files are never removed.
        let _ = file.as_file().try_lock();
        Ok(file)
    }

    pub(crate) fn replace_with(&self, file: NamedTempFile) -> io::Result<()> {
        file.as_file().sync_all()?;
        file.persist(self.path())?;
        File::open(&self.folder)?.sync_all()
    }

    /// Gives the snapshot, if there is one, a second name that no save replaces.
    pub(crate) fn keep(&self) -> io::Result<()> {
        let path = self.path();
        if !path.try_exists()? {
            return Ok(());
        }
        let mut names = (1_u64..).map(|number| self.folder.join(format!("{}.kept-{number}", self.name)));
        let kept = names.find(|name| name.symlink_metadata().is_err()).expect("some number is free");
        // Not every file system has links, and Linux refuses one to another user's file.
        if fs::hard_link(path.canonicalize()?, &kept).is_err() {
            let copy = self.temporary()?;
            fs::copy(&path, copy.path())?;
            copy.as_file().sync_all()?;
            copy.persist_noclobber(&kept)?;
        }
        File::open(&self.folder)?.sync_all()?;
        tracing::warn!("kept {} as {}, since it has keys that were left out", path.display(), kept.display());
        Ok(())
    }

    /// Deletes the temporary files of servers that were killed while saving.
    pub fn remove_leftovers(&self) {
        let prefix = self.temporary_prefix();
        let is_temporary = |name: &str| name.starts_with(&prefix) && name.ends_with(TEMPORARY_SUFFIX);
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(is_temporary)
                && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
                && fs::remove_file(entry.path()).is_ok()
            {
                tracing::info!("removed {}, which an unfinished save left", entry.path().display());
            }
        }
    }

    fn temporary_prefix(&self) -> String {
        format!("{}.", self.name)
    }
}
