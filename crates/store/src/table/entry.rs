//! The bytes of one entry.
//!
//! ```text
//! | usage 4 | lengths, kind and flags         4 | deadline 8 | load time 8 | key | value |
//!                                                 if TIMED    if LOADED       unless SPILLED
//! ```
//!
//! The load time's top byte has the entry's [`Form`], which says whether the value is coded.
//! The byte below it has the entry's slowness, for eviction.

use std::any::Any;
use std::borrow::Cow;

use bytes::Bytes;

use super::form::{Dictionaries, Form, NO_DICTIONARIES};
use super::sizes::size_class;
use crate::budget::heap_size;
use crate::collection::{Collection, Kind, WrongType};
use crate::contents::Contents;
use crate::evict::Usage;
use crate::object::{Object, Value};

/// The longest entry that is packed. A longer one keeps its key and value on the heap.
pub(super) const LONGEST_SLOT: usize = 16 << 10;
const HEADER: usize = 8;
const LEN_BITS: u32 = 14;
const LEN_MASK: u32 = (1 << LEN_BITS) - 1;
const KEY_LEN_BITS: u32 = 11;
const KEY_LEN_MASK: u32 = (1 << KEY_LEN_BITS) - 1;
const KIND_MASK: u32 = LEN_MASK & !KEY_LEN_MASK;
/// A longer key is kept on the heap.
pub(crate) const LONGEST_PACKED_KEY: usize = KEY_LEN_MASK as usize;
const TIMED: u32 = 1 << 28;
const LOADED: u32 = 1 << 29;
const SPILLED: u32 = 1 << 30;
/// Past its deadline, and kept as a stale copy.
const MARKED_STALE: u32 = 1 << 31;
const TIME_MASK: u64 = (1 << SLOWNESS_SHIFT) - 1;
const SLOWNESS_SHIFT: u32 = 48;
const PROVISIONAL: u64 = 1 << 63;
const FORM_SHIFT: u32 = 56;
const FORM_MASK: u64 = 0xf << FORM_SHIFT;

/// Everything about an entry but its key and value. Times are Unix milliseconds.
#[derive(Clone, Copy)]
pub(crate) struct Meta {
    pub usage: Usage,
    pub deadline: Option<u64>,
    /// When a source's entry was stored.
    pub stored_at: Option<u64>,
    /// See [`Cost`](crate::Cost).
    pub slowness: u8,
    pub provisional: bool,
    pub kind: Option<Kind>,
}

pub(crate) enum Body<'a> {
    Packed(&'a [u8]),
    /// A source's packed value, as it is stored in that form.
    Recoded(Form, &'a [u8]),
    Spilled(Object),
}

impl Body<'_> {
    #[inline]
    pub(crate) fn first_part_deadline(&self) -> Option<u64> {
        if let Self::Spilled(object) = self { object.first_part_deadline() } else { None }
    }
}

/// What decides an entry's size class.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub len: usize,
    pub timed: bool,
    pub spilled: bool,
    pub form: Form,
}

impl Layout {
    /// `text_len` is `None` for a value that is not text.
    #[inline(always)]
    pub(crate) fn new(key: &[u8], text_len: Option<usize>, timed: bool, loaded: bool) -> Self {
        let fixed = HEADER + 8 * (usize::from(timed) + usize::from(loaded));
        // Judged with the longest header, so that gaining a deadline never changes the answer.
        match text_len.map(|len| len.saturating_add(key.len())) {
            Some(len) if len <= LONGEST_SLOT - (HEADER + 16) && key.len() <= LONGEST_PACKED_KEY => {
                Self { len: fixed + len, timed, spilled: false, form: Form::NEW }
            }
            _ => Self { len: fixed, timed, spilled: true, form: Form::NEW },
        }
    }

    #[inline(always)]
    pub(super) fn of(key: &[u8], body: &Body, meta: &Meta) -> Self {
        let (form, text_len) = match body {
            Body::Packed(text) => (Form::NEW, Some(text.len())),
            Body::Recoded(form, stored) => (*form, Some(stored.len())),
            Body::Spilled(_) => (Form::NEW, None),
        };
        Self { form, ..Self::new(key, text_len, meta.deadline.is_some(), meta.stored_at.is_some()) }
    }
}

pub(crate) struct Spilled {
    pub key: Box<[u8]>,
    pub object: Object,
}

impl Spilled {
    /// What a spilled entry takes besides its object: the key, its place in a list, reference counts.
    pub(crate) fn overhead(key: &[u8]) -> usize {
        heap_size(key.len()) + 192
    }

    pub(super) fn memory(&self) -> usize {
        Self::overhead(&self.key) + self.object.memory()
    }
}

/// A view of one key and its value.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub(super) slot: &'a [u8],
    pub(super) spilled: Option<&'a Spilled>,
    pub(super) dictionaries: &'a Dictionaries,
}

impl<'a> Entry<'a> {
    /// For reading a slot's header.
    #[inline(always)]
    pub(super) fn of_slot(slot: &'a [u8]) -> Self {
        Self { slot, spilled: None, dictionaries: &NO_DICTIONARIES }
    }

    #[inline(always)]
    pub fn key(&self) -> &'a [u8] {
        match self.spilled {
            None => &self.slot[self.key_offset()..][..(self.bits() & KEY_LEN_MASK) as usize],
            Some(spilled) => &spilled.key,
        }
    }

    #[inline(always)]
    pub fn value(&self) -> Value<'a> {
        match (self.kind(), self.object()) {
            (Some(kind), _) => Value::Collection(kind),
            (None, Some(Object::Filter(filter))) => Value::Filter(filter),
            (None, _) => Value::Text(self.contents().unwrap_or_default()),
        }
    }

    #[inline(always)]
    pub fn text(&self) -> Option<Cow<'a, [u8]>> {
        self.text_contents().map(Contents::read)
    }

    /// The key's text, or its collection if that is packed.
    #[inline(always)]
    pub fn bytes(&self) -> Option<Cow<'a, [u8]>> {
        self.contents().map(Contents::read)
    }

    /// As [`text`](Self::text), but not yet decoded.
    #[inline(always)]
    pub fn text_contents(&self) -> Option<Contents<'a>> {
        if self.bits() & KIND_MASK == 0 { self.contents() } else { None }
    }

    /// As [`bytes`](Self::bytes), but not yet decoded.
    #[inline(always)]
    pub fn contents(&self) -> Option<Contents<'a>> {
        let dictionary = if self.has(LOADED) { self.dictionaries.of(self.form()) } else { None };
        Some(Contents::new(self.stored()?, dictionary))
    }

    #[inline(always)]
    pub(super) fn form(&self) -> Form {
        Form(((self.load_time().unwrap_or(0) & FORM_MASK) >> FORM_SHIFT) as u8)
    }

    /// The value in the entry's [form](Self::form).
    #[inline(always)]
    pub(super) fn stored(&self) -> Option<&'a [u8]> {
        let key_len = self.bits() & KEY_LEN_MASK;
        let len = self.bits() >> LEN_BITS & LEN_MASK;
        match self.spilled {
            None => Some(&self.slot[self.key_offset() + key_len as usize..][..len as usize]),
            Some(spilled) => spilled.object.bytes(),
        }
    }

    /// It does not compile for a hash, which may be coded. See [`with_view`](Self::with_view).
    #[inline]
    pub fn view<C: Collection>(&self) -> Result<C::View<'a>, WrongType> {
        const { assert!(!matches!(C::KIND, Kind::Hash), "a hash is read with `with_view`") };
        self.view_of_stored::<C>()
    }

    /// Lends a view of any collection to `take`.
    #[inline(always)]
    pub fn with_view<C: Collection, T>(&self, take: impl FnOnce(C::View<'_>) -> T) -> Result<T, WrongType> {
        match self.contents() {
            Some(contents) if C::KIND == Kind::Hash && self.kind() == Some(Kind::Hash) => {
                Ok(contents.with(|packed| take(C::view_packed(packed))))
            }
            _ => self.view_of_stored::<C>().map(take),
        }
    }

    #[inline]
    fn view_of_stored<C: Collection>(&self) -> Result<C::View<'a>, WrongType> {
        match self.object() {
            _ if self.kind() != Some(C::KIND) => Err(WrongType),
            Some(Object::Large(large)) => (&**large as &dyn Any).downcast_ref().map(C::view).ok_or(WrongType),
            _ => self.stored().map(C::view_packed).ok_or(WrongType),
        }
    }

    /// The kind of collection, if it is one.
    #[inline(always)]
    pub fn kind(&self) -> Option<Kind> {
        Kind::from_bits((self.bits() & KIND_MASK) >> KEY_LEN_BITS)
    }

    /// Long text, without a copy and free of the lock.
    #[inline(always)]
    pub fn shared_text(&self) -> Option<Bytes> {
        if let Object::Text(text) = &self.spilled?.object { Some(text.share()) } else { None }
    }

    /// The last Unix millisecond in which the entry is fresh.
    #[inline(always)]
    pub fn deadline(&self) -> Option<u64> {
        self.has(TIMED).then(|| read_u64(self.slot, HEADER))
    }

    /// When a source's entry was stored.
    #[inline(always)]
    pub fn stored_at(&self) -> Option<u64> {
        self.load_time().map(|load_time| load_time & TIME_MASK)
    }

    /// How many times as long as its source's typical key it takes to load.
    #[inline(always)]
    pub(crate) fn cost_factor(&self) -> f64 {
        f64::from(1_u32 << self.slowness().min(30))
    }

    #[inline(always)]
    pub(crate) fn slowness(&self) -> u8 {
        self.load_time().map_or(0, |load_time| (load_time >> SLOWNESS_SHIFT) as u8)
    }

    /// Whether the entry goes at its deadline whatever happens, leaving no stale copy.
    #[inline(always)]
    pub fn is_provisional(&self) -> bool {
        self.load_time().is_some_and(|load_time| load_time & PROVISIONAL != 0)
    }

    #[inline(always)]
    pub fn usage(&self) -> Usage {
        Usage(read_u32(self.slot, 0))
    }

    /// The bytes that the entry takes, with its share of the index.
    #[inline(always)]
    pub fn memory(&self) -> usize {
        self.slot.len() + super::index::BYTES_PER_KEY + self.spilled.map_or(0, Spilled::memory)
    }

    /// The earliest deadline of a part of its collection.
    #[inline(always)]
    pub fn first_part_deadline(&self) -> Option<u64> {
        self.spilled?.object.first_part_deadline()
    }

    #[inline(always)]
    pub(crate) fn has_expired_parts(&self, now: u64) -> bool {
        self.first_part_deadline().is_some_and(|deadline| deadline < now)
    }

    /// The number of its collection's parts, if all of them have expired.
    #[inline]
    pub(crate) fn lapsed_len(&self, now: u64) -> Option<usize> {
        if let Object::Large(large) = self.object()? { large.lapsed_len(now) } else { None }
    }

    /// Whether it is fresh and has not lapsed, for a reader that cannot remove its expired parts.
    #[inline]
    pub(crate) fn is_visible(&self, now: u64) -> bool {
        self.is_fresh(now) && self.lapsed_len(now).is_none()
    }

    /// By its own deadline, whatever those of its parts.
    #[inline(always)]
    pub(crate) fn is_fresh(&self, now: u64) -> bool {
        self.deadline().is_none_or(|deadline| now <= deadline && !self.is_marked_stale())
    }

    /// Whether text of `len` bytes belongs in this very slot, with or without a deadline.
    #[inline(always)]
    pub(crate) fn can_take(&self, len: usize, timed: bool) -> bool {
        if self.bits() & (SPILLED | LOADED | TIMED) != if timed { TIMED } else { 0 } {
            return false;
        }
        let layout = Layout::new(self.key(), Some(len), timed, false);
        // Size classes are at least 8 bytes apart, so the usual case needs no arithmetic.
        let fits_closely = self.slot.len().wrapping_sub(layout.len) < 8;
        !layout.spilled && (fits_closely || size_class(layout.len) == size_class(self.slot.len()))
    }

    /// Whether the entry is neither fresh nor a stale copy.
    pub(crate) fn is_dead(&self, now: u64, grace: u64) -> bool {
        let grace = if self.is_provisional() { 0 } else { grace };
        self.deadline().is_some_and(|deadline| deadline.saturating_add(grace) < now)
    }

    pub(crate) fn object(&self) -> Option<&'a Object> {
        self.spilled.map(|spilled| &spilled.object)
    }

    /// What dropping the entry is sure to free at once.
    pub(crate) fn freeable_bytes(&self) -> usize {
        self.spilled.filter(|spilled| !spilled.object.is_shared()).map_or(0, Spilled::memory)
    }

    pub(crate) fn meta(&self) -> Meta {
        Meta {
            usage: self.usage(),
            deadline: self.deadline(),
            stored_at: self.stored_at(),
            slowness: self.slowness(),
            provisional: self.is_provisional(),
            kind: self.kind(),
        }
    }

    /// The last moment before the entry needs attention: to become a stale copy, or to go.
    pub(super) fn due(&self, grace: u64) -> u64 {
        let grace = if self.is_marked_stale() { grace } else { 0 };
        self.deadline().map_or(u64::MAX, |deadline| deadline.saturating_add(grace))
    }

    #[inline(always)]
    pub(crate) fn is_marked_stale(&self) -> bool {
        self.has(MARKED_STALE)
    }

    #[inline(always)]
    fn load_time(&self) -> Option<u64> {
        self.has(LOADED).then(|| read_u64(self.slot, self.key_offset() - 8))
    }

    #[inline(always)]
    fn key_offset(&self) -> usize {
        HEADER
            + (self.bits() >> (TIMED.ilog2() - 3) & 8) as usize
            + (self.bits() >> (LOADED.ilog2() - 3) & 8) as usize
    }

    #[inline(always)]
    fn has(&self, flag: u32) -> bool {
        self.bits() & flag != 0
    }

    #[inline(always)]
    fn bits(&self) -> u32 {
        read_u32(self.slot, 4)
    }
}

#[inline(always)]
pub(super) fn is_spilled(slot: &[u8]) -> bool {
    read_u32(slot, 4) & SPILLED != 0
}

/// Fills a slot. `packed` is the key and text, unless they are spilled.
#[inline(always)]
pub(super) fn write(slot: &mut [u8], meta: &Meta, packed: Option<(&[u8], &[u8])>) {
    let mut bits = packed.map_or(SPILLED, |(key, text)| key.len() as u32 | (text.len() as u32) << LEN_BITS);
    bits |= meta.kind.map_or(0, |kind| (kind as u32) << KEY_LEN_BITS);
    let mut offset = HEADER;
    let mut append = |bytes: &[u8]| {
        slot[offset..offset + bytes.len()].copy_from_slice(bytes);
        offset += bytes.len();
    };
    if let Some(deadline) = meta.deadline {
        bits |= TIMED;
        append(&deadline.to_le_bytes());
    }
    if let Some(stored_at) = meta.stored_at {
        bits |= LOADED;
        let load_time = stored_at & TIME_MASK | u64::from(meta.slowness) << SLOWNESS_SHIFT;
        append(&(load_time | if meta.provisional { PROVISIONAL } else { 0 }).to_le_bytes());
    }
    if let Some((key, text)) = packed {
        append(key);
        append(text);
    }
    set_usage(slot, meta.usage);
    slot[4..HEADER].copy_from_slice(&bits.to_le_bytes());
}

/// The slot must be [able to take](Entry::can_take) the text.
#[inline(always)]
pub(super) fn replace_text(slot: &mut [u8], text: &[u8]) {
    let entry = Entry::of_slot(slot);
    let bits = entry.bits() & (TIMED | KEY_LEN_MASK) | (text.len() as u32) << LEN_BITS;
    let start = entry.key_offset() + (bits & KEY_LEN_MASK) as usize;
    slot[4..HEADER].copy_from_slice(&bits.to_le_bytes());
    slot[start..][..text.len()].copy_from_slice(text);
}

#[inline(always)]
pub(super) fn set_usage(slot: &mut [u8], usage: Usage) {
    slot[..4].copy_from_slice(&usage.0.to_le_bytes());
}

/// The slot must be timed already.
#[inline(always)]
pub(super) fn set_deadline(slot: &mut [u8], deadline: u64) {
    slot[HEADER..HEADER + 8].copy_from_slice(&deadline.to_le_bytes());
}

/// The slot must be a source's, and just written.
pub(super) fn set_form(slot: &mut [u8], form: Form) {
    let top_of_load_time = Entry::of_slot(slot).key_offset() - 1;
    slot[top_of_load_time] |= form.0;
}

/// The slot must be a source's.
pub(super) fn set_slowness(slot: &mut [u8], slowness: u8) {
    let load_time = Entry::of_slot(slot).key_offset() - 8;
    slot[load_time + SLOWNESS_SHIFT as usize / 8] = slowness;
}

pub(super) fn mark_stale(slot: &mut [u8]) {
    let bits = read_u32(slot, 4) | MARKED_STALE;
    slot[4..HEADER].copy_from_slice(&bits.to_le_bytes());
}

#[inline(always)]
pub(super) fn read_u32(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(bytes[offset..offset + 4].try_into().expect("four bytes"))
}

#[inline(always)]
fn read_u64(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(bytes[offset..offset + 8].try_into().expect("eight bytes"))
}
