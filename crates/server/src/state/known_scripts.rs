//! What a node of a fleet knows of the scripts in the shared Redis. It is only a cache, and Redis says which exist.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::state::scripts::Sha;

/// At least this many of those that were used last are kept, and at most twice as many.
const GENERATION: usize = 1536;

#[derive(Clone, Copy)]
pub(crate) struct KnownScript {
    /// The name of its guarded text.
    pub guarded: Sha,
    pub loaded: Loaded,
    /// When this node last offered its text to the others.
    pub shared_at: Option<Instant>,
}

/// Which of a script's texts Redis was given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Loaded {
    Plain,
    Guarded,
    Both,
}

#[derive(Default)]
pub(crate) struct KnownScripts {
    recent: HashMap<Sha, KnownScript>,
    older: HashMap<Sha, KnownScript>,
    /// When this node last put off the expiry of the shared texts.
    pub renewed_at: Option<Instant>,
}

impl KnownScripts {
    pub fn get(&mut self, sha: Sha) -> Option<&mut KnownScript> {
        if let Some(script) = self.older.remove(&sha) {
            self.insert(sha, script);
        }
        self.recent.get_mut(&sha)
    }

    pub fn insert(&mut self, sha: Sha, script: KnownScript) {
        self.older.remove(&sha);
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(sha, script);
    }

    /// The names stay, since news of a flush may come after a script has been sent again.
    pub fn note_flush(&mut self) {
        for script in self.recent.values_mut().chain(self.older.values_mut()) {
            script.shared_at = None;
        }
    }
}

/// Says whether something that was `last` done then is due again, and if so notes that it is done now.
pub(crate) fn take_turn(last: &mut Option<Instant>, period: Duration) -> bool {
    let is_due = last.is_none_or(|last| last.elapsed() >= period);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}
