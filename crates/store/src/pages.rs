//! Raw memory for entries and index buckets.
//!
//! Whole pages come straight from the kernel, so that they can sit in huge pages and go back to the
//! system one by one, whatever allocator the program uses. Shorter blocks come from the heap.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut, Range};
use std::ptr::{self, NonNull};

use parking_lot::Mutex;

pub(crate) const PAGE: usize = 64 << 10;
const CACHE_LINE: usize = 64;
/// Pages are mapped this many bytes at a time: one bit of a `u64` for each.
const REGION: usize = 64 * PAGE;
/// Freed pages that stay resident, so that a steady load makes no system calls.
const SPARE_PAGES: usize = 32;
/// Regions are merged into huge pages once none has filled for this long.
const QUIET_MS: u64 = 1000;

/// Owned, initialised bytes that start on a cache line. A reused page keeps its old contents.
pub(crate) struct Block {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a block owns its bytes alone, as a `Box<[u8]>` does.
unsafe impl Send for Block {}
// SAFETY: as above; shared access is read-only.
unsafe impl Sync for Block {}

impl Block {
    pub(crate) const EMPTY: Self = Self { start: NonNull::dangling(), len: 0 };

    pub(crate) fn new(len: usize) -> Self {
        let start = match len {
            0 => return Self::EMPTY,
            PAGE => ptr::with_exposed_provenance_mut(POOL.lock().take()),
            // SAFETY: the layout's size is not zero.
            _ => unsafe { alloc::alloc_zeroed(layout(len)) },
        };
        Self { start: NonNull::new(start).unwrap_or_else(|| alloc::handle_alloc_error(layout(len))), len }
    }

    pub(crate) fn resize(&mut self, len: usize) {
        let mut resized = Self::new(len);
        let kept = len.min(self.len);
        resized[..kept].copy_from_slice(&self[..kept]);
        *self = resized;
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match self.len {
            0 => {}
            PAGE => POOL.lock().give_back(self.start.as_ptr().expose_provenance()),
            // SAFETY: `new` allocated these bytes with the same layout.
            len => unsafe { alloc::dealloc(self.start.as_ptr(), layout(len)) },
        }
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the block owns `len` bytes, which the allocator or the kernel zeroed at first.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Block {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` excludes every other borrow.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

fn layout(len: usize) -> Layout {
    Layout::from_size_align(len, CACHE_LINE).expect("a block is at most a page")
}

static POOL: Mutex<Pool> = Mutex::new(Pool {
    spare: Vec::new(),
    cold: BTreeMap::new(),
    untouched: 0..0,
    unmerged: BTreeSet::new(),
    last_filled: None,
});

/// Has the kernel move one full region into huge pages, unless memory is growing fast.
///
/// Regions start in small pages because the first touch of a huge one stalls its thread, for several
/// milliseconds in a virtual machine. This way no request pays for that.
pub(crate) fn merge_a_region(now: u64) {
    let mut pool = POOL.lock();
    if pool.last_filled.get_or_insert(now).abs_diff(now) < QUIET_MS {
        return;
    }
    if let Some(region) = pool.unmerged.pop_first() {
        advise(region, Advice::Huge);
        drop(pool);
        advise(region, Advice::HugeNow);
    }
}

/// The addresses of pages that no block owns.
struct Pool {
    spare: Vec<usize>,
    /// By region, a bit for each page that went back to the system.
    cold: BTreeMap<usize, u64>,
    /// What the newest region has not yet handed out.
    untouched: Range<usize>,
    /// Regions that are wholly in use, but in small pages.
    unmerged: BTreeSet<usize>,
    /// About when a region last filled. The pool reads no clock, so it is `None` until upkeep next looks.
    last_filled: Option<u64>,
}

impl Pool {
    fn take(&mut self) -> usize {
        if let Some(page) = self.spare.pop() {
            return page;
        }
        if let Some(mut region) = self.cold.first_entry() {
            let page = region.get().trailing_zeros() as usize;
            let rest = region.get() & (region.get() - 1);
            let address = region.key() + page * PAGE;
            if rest == 0 {
                let (filled, _) = region.remove_entry();
                self.mark_filled(filled);
            } else {
                region.insert(rest);
            }
            return address;
        }
        if self.untouched.is_empty() {
            self.map_region();
        }
        self.untouched.start += PAGE;
        if self.untouched.is_empty() {
            self.mark_filled(self.untouched.end - REGION);
        }
        self.untouched.start - PAGE
    }

    fn mark_filled(&mut self, region: usize) {
        if !self.cold.contains_key(&region)
            && (self.untouched.is_empty() || self.untouched.end != region + REGION)
        {
            self.unmerged.insert(region);
            self.last_filled = None;
        }
    }

    fn map_region(&mut self) {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping, at an address of the kernel's choice, aliases nothing.
        let mapped = unsafe { libc::mmap(ptr::null_mut(), 2 * REGION, access, kind, -1, 0) };
        if mapped == libc::MAP_FAILED {
            alloc::handle_alloc_error(layout(REGION));
        }
        let mapped = mapped.expose_provenance();
        let region = (mapped + REGION) / REGION * REGION;
        // SAFETY: both ranges lie in the new mapping, outside the aligned region that is kept.
        unsafe {
            unmap(mapped..region);
            unmap(region + REGION..mapped + 2 * REGION);
        }
        advise(region, Advice::Small);
        self.untouched = region..region + REGION;
    }

    fn give_back(&mut self, page: usize) {
        if self.spare.len() < SPARE_PAGES {
            return self.spare.push(page);
        }
        let region = page / REGION * REGION;
        let cold = self.cold.entry(region).or_insert_with(|| {
            // Otherwise the kernel fills the holes again to rebuild its huge pages.
            advise(region, Advice::Small);
            self.unmerged.remove(&region);
            0
        });
        *cold |= 1 << ((page - region) / PAGE);
        if *cold == u64::MAX {
            self.cold.remove(&region);
            // SAFETY: every page of the region has been given back.
            unsafe { unmap(region..region + REGION) };
        } else {
            // SAFETY: no block owns the page, and it stays mapped and readable.
            unsafe { libc::madvise(ptr::with_exposed_provenance_mut(page), PAGE, libc::MADV_DONTNEED) };
        }
    }
}

/// # Safety
/// The pool must have mapped `range`, and nothing may use it again.
unsafe fn unmap(range: Range<usize>) {
    if !range.is_empty() {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(range.start), range.len()) };
    }
}

/// Linux's `MADV_HUGEPAGE`, `MADV_NOHUGEPAGE` and `MADV_COLLAPSE`.
enum Advice {
    Huge = 14,
    Small = 15,
    HugeNow = 25,
}

fn advise(region: usize, advice: Advice) {
    if cfg!(target_os = "linux") {
        // SAFETY: this advice changes no contents, even if the region has been unmapped or mapped anew
        // meanwhile. A kernel that refuses it only costs speed.
        unsafe { libc::madvise(ptr::with_exposed_provenance_mut(region), REGION, advice as libc::c_int) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_never_overlap_while_pages_come_and_go() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut blocks: Vec<(Block, u8)> = Vec::new();
        for wanted in [400, 10, 300, 0, 100] {
            while blocks.len() > wanted {
                blocks.swap_remove(rng.usize(..blocks.len()));
            }
            while blocks.len() < wanted {
                let mut block = Block::new([PAGE, PAGE, 100][rng.usize(..3)]);
                let mark = rng.u8(..);
                block.fill(mark);
                blocks.push((block, mark));
            }
            assert!(blocks.iter().all(|(block, mark)| block.iter().step_by(97).all(|byte| byte == mark)));
        }
    }

    #[test]
    fn resizing_keeps_the_front() {
        let mut block = Block::new(3);
        block.copy_from_slice(b"abc");
        block.resize(PAGE);
        block.resize(2);
        assert_eq!(&block[..], b"ab");
    }
}
