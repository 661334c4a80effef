//! A full cache whose every key is compared with the database after each write.

use std::time::{Duration, Instant};
use std::{iter, thread};

use crate::rig::{Cache, Db, prefix, query};

pub struct Pages<'a> {
    pub cache: Cache<'a>,
    keys: Vec<String>,
}

/// The keys whose values a write changed, and those that had to be loaded again.
struct Effect {
    changed: Vec<String>,
    reloaded: Vec<String>,
}

impl<'a> Pages<'a> {
    pub fn new(cache: Cache<'a>, keys: impl IntoIterator<Item: ToString>) -> Self {
        cache.wait_until_followed();
        Self { cache, keys: keys.into_iter().map(|key| key.to_string()).collect() }
    }

    /// The keys `page:1` and on of one query.
    pub fn numbered(db: &'a Db, count: usize, sql: &str) -> Self {
        Self::new(db.cache(&[query("page:{id:int}", sql)]), numbered("page", count))
    }

    /// Runs statements, and names the keys that they invalidated.
    #[track_caller]
    pub fn reloaded_by(&self, statements: &str) -> String {
        self.effect_of(statements).reloaded.join(" ")
    }

    /// Runs statements that must change some keys, and invalidate no others.
    #[track_caller]
    pub fn traces_exactly(&self, statements: &str) {
        let Effect { changed, reloaded } = self.effect_of(statements);
        assert!(!changed.is_empty(), "no key was changed by: {statements}");
        assert_eq!(reloaded, changed, "{statements}");
    }

    /// Runs statements that must change some keys, whatever else they invalidate.
    #[track_caller]
    pub fn follows(&self, statements: &str) {
        assert!(!self.effect_of(statements).changed.is_empty(), "no key was changed by: {statements}");
    }

    #[track_caller]
    fn effect_of(&self, statements: &str) -> Effect {
        self.cache.sync();
        let before: Vec<_> = self.keys.iter().map(|key| self.cache.get(key)).collect();
        // Ages are in whole milliseconds.
        thread::sleep(Duration::from_millis(5));
        let written_at = Instant::now();
        self.cache.db.sql(statements);
        self.cache.sync();
        let truth = self.cache.load_afresh(&self.keys);
        let mut effect = Effect { changed: Vec::new(), reloaded: Vec::new() };
        for (key, (before, truth)) in iter::zip(&self.keys, iter::zip(before, truth)) {
            let loads = self.cache.loads(prefix(key));
            assert_eq!(self.cache.get(key), truth, "{key} is stale after: {statements}");
            // After a flush, hot keys are loaded in the background too.
            let since_write = written_at.elapsed();
            let is_new = self.cache.age(key).is_some_and(|age| age <= since_write);
            effect.reloaded.extend((is_new || self.cache.loads(prefix(key)) > loads).then(|| key.clone()));
            effect.changed.extend((before != truth).then(|| key.clone()));
        }
        effect
    }
}

pub fn numbered(prefix: &str, count: usize) -> impl Iterator<Item = String> {
    (1..=count).map(move |id| format!("{prefix}:{id}"))
}
