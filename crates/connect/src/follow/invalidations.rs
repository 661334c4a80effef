//! What a transaction has changed, held in bounded memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tidewall_shield::{Changes, Flush, FlushCause, Grouping};

use super::watch::{Link, Target};
use crate::sql::Parts;

/// Past this many keys, groups and link values of one source, invalidating it is quicker than tracing each.
const MAX_ITEMS: usize = 50_000;
/// For one source.
const MAX_BYTES: usize = 8 << 20;
/// The bytes counted for each allocation, in addition to its text.
const OVERHEAD: usize = 48;

/// The keys, groups, link values and whole sources that some changes invalidate.
#[derive(Default)]
pub(crate) struct Invalidations {
    by_source: BTreeMap<usize, OfSource>,
}

#[derive(Default)]
struct OfSource {
    /// One that leaves the gate closed does not replace the keys, since the gate must still hear of them.
    flush: Option<Flush>,
    keys: BTreeSet<Vec<u8>>,
    groups: BTreeSet<(Arc<Grouping>, Parts)>,
    links: Vec<(Arc<Link>, BTreeSet<Parts>)>,
    count: usize,
    bytes: usize,
}

impl Invalidations {
    /// Adds what the values of a watch's columns stand for.
    pub fn add(&mut self, source: usize, target: &Target, parts: Parts) {
        match target {
            Target::Key(pattern) => {
                let mut key = Vec::new();
                pattern.spell(&slices(&parts), &mut key);
                self.add_key(source, &key);
            }
            Target::Group(grouping) => self.add_group(source, Arc::clone(grouping), parts),
            Target::Link(link) => self.add_link(link, parts),
            Target::Source(_) => self.flush(source, Flush::new(FlushCause::Untraced)),
        }
    }

    pub fn add_key(&mut self, source: usize, key: &[u8]) {
        self.insert(source, OVERHEAD + key.len(), |own| own.keys.insert(key.into()));
    }

    /// Keeps the first cause, unless a later flush is the first that may add keys.
    pub fn flush(&mut self, source: usize, flush: Flush) {
        if self.is_complete(source) {
            return;
        }
        let own = self.by_source.entry(source).or_default();
        if flush.may_add_keys {
            *own = OfSource { flush: Some(flush), ..OfSource::default() };
        } else {
            own.flush.get_or_insert(flush);
        }
    }

    /// Whether the source is flushed and its gate opened, so that no further change to it matters.
    pub fn is_complete(&self, source: usize) -> bool {
        self.by_source.get(&source).and_then(|own| own.flush.as_ref()).is_some_and(|flush| flush.may_add_keys)
    }

    pub fn flushed(&self) -> impl Iterator<Item = (usize, &Flush)> {
        self.by_source.iter().filter_map(|(&source, own)| Some((source, own.flush.as_ref()?)))
    }

    pub fn is_empty(&self) -> bool {
        self.by_source.is_empty()
    }

    pub fn has_links(&self) -> bool {
        self.links().next().is_some()
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        self.by_source.values().map(|own| size_of::<OfSource>() + own.bytes).sum()
    }

    pub fn merge(&mut self, other: Self) {
        for (source, theirs) in other.by_source {
            if let Some(flush) = theirs.flush {
                self.flush(source, flush);
            }
            for key in theirs.keys {
                self.add_key(source, &key);
            }
            for (grouping, parts) in theirs.groups {
                self.add_group(source, grouping, parts);
            }
            for (link, values) in theirs.links {
                for parts in values {
                    self.add_link(&link, parts);
                }
            }
        }
    }

    /// Replaces all keys, groups and link values with flushes of their sources.
    pub fn coarsen(&mut self) {
        for own in self.by_source.values_mut().filter(|own| own.count > 0) {
            *own = OfSource::too_many();
        }
    }

    /// Reports all but the link values, which are for [`Lookups`](super::Lookups). It may be called again.
    pub fn report(&self, changes: &Changes) {
        for (&source, own) in &self.by_source {
            if let Some(flush) = &own.flush {
                changes.flush(source, flush.clone());
            }
            for key in &own.keys {
                changes.key_changed(source, key);
            }
            for (grouping, parts) in &own.groups {
                changes.group_changed(source, grouping, &slices(parts));
            }
        }
    }

    pub(super) fn links(&self) -> impl Iterator<Item = &(Arc<Link>, BTreeSet<Parts>)> {
        self.by_source.values().flat_map(|own| &own.links)
    }

    fn add_group(&mut self, source: usize, grouping: Arc<Grouping>, parts: Parts) {
        self.insert(source, weight(&parts), |own| own.groups.insert((grouping, parts)));
    }

    fn add_link(&mut self, link: &Arc<Link>, parts: Parts) {
        self.insert(link.source, weight(&parts), |own| {
            let known = own.links.iter().position(|(known, _)| Arc::ptr_eq(known, link));
            let index = known.unwrap_or_else(|| {
                own.links.push((Arc::clone(link), BTreeSet::new()));
                own.links.len() - 1
            });
            own.links[index].1.insert(parts)
        });
    }

    /// `insert` says whether its item was new.
    fn insert(&mut self, source: usize, bytes: usize, insert: impl FnOnce(&mut OfSource) -> bool) {
        if self.is_complete(source) {
            return;
        }
        let own = self.by_source.entry(source).or_default();
        if insert(own) {
            own.count += 1;
            own.bytes += bytes;
        }
        if own.count > MAX_ITEMS || own.bytes > MAX_BYTES {
            *own = OfSource::too_many();
        }
    }
}

impl OfSource {
    fn too_many() -> Self {
        Self { flush: Some(Flush::new(FlushCause::TooMany)), ..Self::default() }
    }
}

pub(super) fn weight(parts: &Parts) -> usize {
    OVERHEAD + parts.iter().map(|part| OVERHEAD + part.len()).sum::<usize>()
}

fn slices(parts: &Parts) -> Vec<&[u8]> {
    parts.iter().map(Vec::as_slice).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Invalidations {
        /// The flush and the keys of a source.
        pub(crate) fn describe(&self, source: usize) -> String {
            let Some(own) = self.by_source.get(&source) else { return String::new() };
            let flush = own.flush.iter().map(|flush| match flush.may_add_keys {
                true => "flush and open the gate",
                false => "flush",
            });
            let keys = own.keys.iter().map(|key| str::from_utf8(key).unwrap());
            flush.chain(keys).collect::<Vec<_>>().join(" ")
        }
    }

    #[test]
    fn long_or_many_keys_give_way_to_a_flush_of_their_source_alone() {
        let mut invalidations = Invalidations::default();
        for nth in 0..9 {
            invalidations.add_key(1, &vec![nth; 1 << 20]);
        }
        for nth in 0..1_000_000 {
            invalidations.add_key(0, b"same");
            invalidations.add_key(2, nth.to_string().as_bytes());
            assert!(invalidations.size() <= MAX_BYTES);
        }
        let flush = "flush and open the gate";
        assert_eq!([0, 1, 2].map(|source| invalidations.describe(source)), ["same", flush, flush]);
    }

    #[test]
    fn a_flush_that_leaves_the_gate_closed_keeps_the_keys_that_the_gate_must_hear_of() {
        let mut invalidations = Invalidations::default();
        invalidations.add_key(0, b"a");
        let mut later = Invalidations::default();
        later.flush(0, Flush::new(FlushCause::Truncate).adding_no_keys());
        later.add_key(0, b"b");
        invalidations.merge(later);
        assert_eq!(invalidations.describe(0), "flush a b");
        invalidations.coarsen();
        assert_eq!(invalidations.describe(0), "flush and open the gate");
    }
}
