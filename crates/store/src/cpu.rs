//! Things that a processor does in one instruction, and that safe Rust cannot ask for.

#![allow(unsafe_code)]

/// Where a cache line is. It is never read through, so it may outlive what it points at.
#[derive(Clone, Copy)]
pub(crate) struct Line(*const u8);

impl Line {
    #[inline(always)]
    pub(crate) fn of<T>(first: &T) -> Self {
        Self(std::ptr::from_ref(first).cast())
    }

    /// The line of the byte that is this much further on, whatever may be there.
    #[inline(always)]
    pub(crate) fn after(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    /// Asks the processor to start loading it.
    #[inline(always)]
    pub(crate) fn prefetch(self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch of any address changes nothing that a program can see, and every x86-64 has SSE.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(self.0.cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a prefetch of any address changes nothing that a program can see.
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) self.0, options(nostack, readonly, preserves_flags));
        }
        let _ = self.0;
    }

    /// As [`prefetch`](Self::prefetch), for one of so many keys. The first-level cache can wait for few lines at once,
    /// so a large batch goes only as far as the second.
    #[inline(always)]
    pub(crate) fn prefetch_among(self, keys: usize) {
        if keys <= 16 {
            return self.prefetch();
        }
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as in `prefetch`.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(self.0.cast());
        }
        #[cfg(not(target_arch = "x86_64"))]
        self.prefetch();
    }

    /// As [`prefetch`](Self::prefetch), and takes it away from other cores, so that a write need not wait for them.
    #[inline(always)]
    pub(crate) fn claim(self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as in `prefetch`. The few processors that lack the instruction pass over it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) self.0, options(nostack, readonly, preserves_flags));
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as in `prefetch`.
        unsafe {
            std::arch::asm!("prfm pstl1keep, [{}]", in(reg) self.0, options(nostack, readonly, preserves_flags));
        }
        let _ = self.0;
    }
}

/// A bit for each of `bytes` that equals `wanted`.
#[inline(always)]
pub(crate) fn positions_of(wanted: u8, bytes: &[u8; 16]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the load reads the 16 bytes of the reference at any alignment, and every x86-64 has SSE2.
    unsafe {
        use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_set1_epi8};
        let equal =
            _mm_cmpeq_epi8(_mm_loadu_si128(bytes.as_ptr().cast()), _mm_set1_epi8(wanted.cast_signed()));
        _mm_movemask_epi8(equal).cast_unsigned()
    }
    #[cfg(not(target_arch = "x86_64"))]
    bytes.iter().enumerate().fold(0, |bits, (position, &byte)| bits | u32::from(byte == wanted) << position)
}
