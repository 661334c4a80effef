//! A table's part in a snapshot.
//!
//! Its keys are divided into *regions* by the low bits of their hashes, about a bucket each. A region is
//! recorded whole, once: before the first change to any key of it, or when the walk reaches it. So a region
//! that has not been recorded is still as it was, and one bit a region is all that has to be remembered.
//!
//! Recording a large value only begins its [pieces](crate::pieces). The walk then follows it by its key.

use std::sync::Arc;

use super::{Body, Entry, Handle, Table};
use crate::budget::{Budget, Charge, Purpose, heap_size};
use crate::lock_rules::InCallback;
use crate::object::Object;
use crate::snapshot::{Placement, Recorder};

/// From this size a value is recorded in pieces.
const LARGE: usize = 1 << 20;

pub(super) struct Capture {
    recorder: Arc<dyn Recorder>,
    /// Where the table was at the snapshot's instant. It may have been swapped or flushed since.
    placement: Placement,
    instant: u64,
    /// A power of two.
    regions: usize,
    recorded: Vec<u64>,
    /// The region that the walk comes to next.
    next: usize,
    _charge: Charge,
}

/// A packed collection has no pieces, and can be large too: a copy of a source's hash is packed at any length.
fn goes_in_pieces(entry: &Entry) -> bool {
    let has_pieces = |object: &Object| match object {
        Object::Text(_) => entry.kind().is_none(),
        Object::Large(large) => large.has_pieces(),
        Object::Filter(_) => true,
    };
    entry.object().is_some_and(|object| object.memory() >= LARGE && has_pieces(object))
}

impl Table {
    pub(crate) fn begin_capture(
        &mut self,
        recorder: &Arc<dyn Recorder>,
        placement: Placement,
        now: u64,
        budget: &Arc<Budget>,
    ) {
        let Some(bits) = self.index.buckets().checked_ilog2() else { return };
        let regions = 1_usize << bits;
        let recorder = Arc::clone(recorder);
        let recorded = vec![0; regions.div_ceil(64)];
        let _charge = budget.charge(Purpose::Pending, size_of::<Capture>() + heap_size(8 * recorded.len()));
        self.capture = Some(Box::new(Capture {
            recorder,
            placement,
            instant: now,
            regions,
            recorded,
            next: 0,
            _charge,
        }));
    }

    pub(crate) fn is_being_captured(&self) -> bool {
        self.capture.is_some() || !self.unfinished.is_empty()
    }

    pub(crate) fn end_capture(&mut self) {
        self.capture = None;
        self.unfinished.clear();
    }

    /// Must come before a body is stored, since it may be a large value that has moved from another key.
    #[inline(always)]
    pub(super) fn follow_capture(&mut self, name: &[u8], body: &Body) {
        if matches!(body, Body::Spilled(object) if object.is_being_captured()) {
            self.unfinished.insert(name.into());
        }
    }

    /// Records a piece of a large value, and says whether there was one to look for.
    fn advance_unfinished(&mut self) -> bool {
        let Some(name) = self.unfinished.first() else { return false };
        let is_it = |handle| (self.slab.get(handle).key() == &**name).then_some(handle);
        let found = self.index.find(self.hasher.hash(name), is_it);
        let advance = |object: &mut Object| {
            object.advance_capture();
            object.is_being_captured()
        };
        if found.and_then(|handle| self.slab.edit_object(handle, advance)) != Some(true) {
            self.unfinished.pop_first();
        }
        true
    }

    /// Records a piece, or regions until their entries come to about `bytes`.
    pub(crate) fn advance_capture(&mut self, bytes: usize) {
        if self.advance_unfinished() {
            return;
        }
        // Passing over a region that is recorded already is not free either.
        const BYTES_PER_REGION: usize = 8;
        let mut done = 0;
        while done < bytes
            && let Some(capture) = &mut self.capture
        {
            let region = capture.next;
            let is_last = capture.next + 1 == capture.regions;
            capture.next += 1;
            done += BYTES_PER_REGION + self.record_region(region as u64);
            if is_last {
                self.capture = None;
            }
        }
    }

    /// Must come before any change to a key with this hash, its creation included.
    #[inline(always)]
    pub(super) fn preserve(&mut self, hash: u64) {
        if self.capture.is_some() {
            self.record_region(hash);
        }
    }

    #[inline(always)]
    pub(super) fn preserve_entry(&mut self, handle: Handle) {
        if self.capture.is_some() {
            self.record_region(self.hash_of(handle));
        }
    }

    /// Records the region of `hash` unless that has been done, and gives the memory of what it recorded.
    #[cold]
    #[inline(never)]
    fn record_region(&mut self, hash: u64) -> usize {
        let Some(capture) = &mut self.capture else { return 0 };
        let mask = capture.regions as u64 - 1;
        let region = hash & mask;
        let bit = 1 << ((hash & mask) % 64);
        let word = &mut capture.recorded[region as usize / 64];
        if std::mem::replace(word, *word | bit) & bit != 0 {
            return 0;
        }
        // After the index has grown a region spans several buckets, and after it has shrunk it shares one.
        let shares_bucket = self.index.buckets() < capture.regions;
        let grace = if capture.placement.is_loaded { self.grace } else { 0 };
        let mut cursor = region;
        let mut bytes = 0;
        let mut large = Vec::new();
        loop {
            cursor = self.index.scan(cursor, |handle| {
                let entry = self.slab.get(handle);
                let is_in_region = !shares_bucket || self.hasher.hash(entry.key()) & mask == region;
                if is_in_region
                    && !entry.is_dead(capture.instant, grace)
                    && entry.lapsed_len(capture.instant).is_none()
                {
                    bytes += entry.memory();
                    let _callback = InCallback::enter();
                    let Capture { recorder, placement, .. } = &**capture;
                    let is_large = !placement.is_loaded && goes_in_pieces(&entry);
                    match is_large.then(|| recorder.record_in_pieces(*placement, entry)).flatten() {
                        Some(pieces) => large.push((handle, pieces)),
                        None => recorder.record(*placement, entry),
                    }
                }
            });
            if cursor == 0 || cursor & mask != region {
                break;
            }
        }
        for (handle, pieces) in large {
            self.slab.edit_object(handle, |object| object.begin_capture(&pieces));
            self.unfinished.insert(self.slab.get(handle).key().into());
        }
        bytes
    }
}
