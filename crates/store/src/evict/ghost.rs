//! What the adaptive policy remembers of evicted keys: four bytes each, newer over older.

use fastrand::Rng;

use super::usage::AdaptiveUsage;
use crate::budget::Charge;
use crate::cpu::Line;

const PER_PAGE: usize = 256;
const USAGE_BITS: u32 = 15;

pub(super) struct Ghost {
    /// A fingerprint above an [`AdaptiveUsage`], or 0. Pages are added one at a time, so that no single
    /// eviction has to make room for them all.
    pages: Vec<Box<[u32]>>,
    wanted_pages: usize,
    until_next_page: usize,
    charge: Charge,
}

impl Ghost {
    pub(super) fn new(charge: Charge) -> Self {
        Self { pages: Vec::new(), wanted_pages: 0, until_next_page: 0, charge }
    }

    pub(super) fn slots(&self) -> usize {
        self.pages.len() * PER_PAGE
    }

    /// Starts afresh if the number of resident keys has left the ghost's size far behind.
    pub(super) fn fit(&mut self, resident: usize) {
        let wanted = (resident + resident / 2).div_ceil(PER_PAGE);
        if wanted > 2 * self.wanted_pages || 2 * wanted < self.wanted_pages {
            self.wanted_pages = wanted;
            self.pages = Vec::new();
            self.charge.set(0);
        }
    }

    pub(super) fn remember(&mut self, hash: u64, adaptive_usage: AdaptiveUsage) {
        if self.pages.len() < self.wanted_pages {
            if self.until_next_page == 0 {
                self.pages.push(Box::new([0; PER_PAGE]));
                self.charge.set(self.pages.len() * (4 * PER_PAGE + 16));
                self.until_next_page = PER_PAGE / 4;
            } else {
                self.until_next_page -= 1;
            }
        }
        if let Some(slot) = self.slot(hash) {
            *slot = fingerprint(hash) << USAGE_BITS | adaptive_usage.to_bits();
        }
    }

    #[inline]
    pub(super) fn take(&mut self, hash: u64) -> Option<AdaptiveUsage> {
        let slot = self.slot(hash).filter(|slot| **slot >> USAGE_BITS == fingerprint(hash))?;
        Some(AdaptiveUsage::from_bits(std::mem::take(slot)))
    }

    /// A slot chosen at random, if it is in use.
    pub(super) fn sample(&self, rng: &mut Rng) -> Option<AdaptiveUsage> {
        let slot = rng.choice(&self.pages)?[rng.usize(..PER_PAGE)];
        (slot != 0).then(|| AdaptiveUsage::from_bits(slot))
    }

    #[inline]
    pub(super) fn prefetch(&self, hash: u64) {
        let index = self.index_of(hash);
        if let Some(page) = self.pages.get(index / PER_PAGE) {
            Line::of(&page[index % PER_PAGE]).prefetch();
        }
    }

    #[inline]
    fn index_of(&self, hash: u64) -> usize {
        ((u64::from(hash as u32) * (self.wanted_pages * PER_PAGE) as u64) >> 32) as usize
    }

    #[inline]
    fn slot(&mut self, hash: u64) -> Option<&mut u32> {
        let index = self.index_of(hash);
        Some(&mut self.pages.get_mut(index / PER_PAGE)?[index % PER_PAGE])
    }
}

fn fingerprint(hash: u64) -> u32 {
    ((hash >> 32) as u32 & 0xffff) | 1 << 16
}
