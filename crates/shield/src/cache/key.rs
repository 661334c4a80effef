//! Typed keys, and the text that they have under a pattern.

use std::fmt::Display;
use std::str::FromStr;

use crate::api::{Pattern, Placeholder, PlaceholderKind, SourceKey};

/// A key up to this long is spelled without allocating.
const SHORT_KEY: usize = 96;

/// What fills the placeholders of a cache's pattern: under `order:{shop}:{id:int}`, `("eu", 7)` is `order:eu:7`.
///
/// Integers, strings and byte strings fill one placeholder, a tuple those of its members, and `()` none.
/// [`TextKey`] adapts a type such as a UUID. A type of your own can defer to one of these:
///
/// ```
/// use tidewall_shield::{CacheKey, KeyWriter};
///
/// struct UserId(u64);
///
/// impl CacheKey for UserId {
///     fn write(&self, key: &mut KeyWriter) {
///         self.0.write(key);
///     }
///
///     fn parse(parts: &[&[u8]]) -> Option<Self> {
///         u64::parse(parts).map(Self)
///     }
/// }
/// ```
pub trait CacheKey: Send + Sync + 'static {
    /// How many placeholders it fills.
    const PARTS: usize = 1;

    /// Gives `key` the text of each placeholder, in the pattern's order.
    fn write(&self, key: &mut KeyWriter);

    /// The key that wrote these parts.
    fn parse(parts: &[&[u8]]) -> Option<Self>
    where
        Self: Sized;
}

/// A key of any type that prints as text and parses back from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TextKey<T>(pub T);

/// Takes the parts of a [`CacheKey`].
pub struct KeyWriter<'a> {
    /// Those that are still to be filled.
    placeholders: &'a [Placeholder],
    /// Whether the text would be read back as these parts, and not as another key's.
    round_trips: bool,
    len: usize,
    short: [u8; SHORT_KEY],
    /// All of the text, once it is too long for `short`.
    long: Vec<u8>,
}

/// A pattern, taken apart for writing keys.
pub(super) struct KeyFormat {
    prefix: Vec<u8>,
    placeholders: Vec<Placeholder>,
}

impl KeyFormat {
    pub(super) fn new(pattern: &Pattern) -> Self {
        let mut prefix = Vec::new();
        pattern.spell(&[], &mut prefix);
        Self { prefix, placeholders: pattern.placeholders().to_vec() }
    }

    /// The writer is the caller's, so that it is not copied.
    #[inline(always)]
    pub(super) fn write<'a>(&'a self, key: &(impl CacheKey + ?Sized), writer: &mut KeyWriter<'a>) {
        writer.placeholders = &self.placeholders;
        writer.round_trips = true;
        writer.len = 0;
        writer.append(&self.prefix);
        key.write(writer);
        writer.round_trips &= writer.placeholders.is_empty();
    }

    pub(super) fn key_of(&self, key: &(impl CacheKey + ?Sized)) -> KeyWriter<'_> {
        let mut writer = KeyWriter::new();
        self.write(key, &mut writer);
        writer
    }
}

impl KeyWriter<'_> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { placeholders: &[], round_trips: false, len: 0, short: [0; SHORT_KEY], long: Vec::new() }
    }

    /// Fills the next placeholder.
    #[inline(always)]
    pub fn part(&mut self, text: &[u8]) {
        let Some((placeholder, rest)) = self.placeholders.split_first() else {
            return self.round_trips = false;
        };
        let suffix = placeholder.suffix();
        let start = self.len;
        self.placeholders = rest;
        self.append(text);
        if !suffix.is_empty() {
            self.append(suffix);
            if placeholder.kind() == PlaceholderKind::Uuid {
                return self.round_trips &= PlaceholderKind::Uuid.accepts(text);
            }
            // A pattern ends any other part where its suffix first appears, after at least one byte.
            let end = self.text()[start + 1..].windows(suffix.len()).position(|window| window == suffix);
            self.round_trips &= end.is_some_and(|end| end + 1 == text.len());
        }
    }

    #[inline(always)]
    pub(super) fn text(&self) -> &[u8] {
        self.short.get(..self.len).unwrap_or(&self.long)
    }

    #[inline(always)]
    pub(super) fn round_trips(&self) -> bool {
        self.round_trips
    }

    #[inline(always)]
    fn append(&mut self, bytes: &[u8]) {
        match self.short.get_mut(self.len..self.len + bytes.len()) {
            Some(place) => place.copy_from_slice(bytes),
            None => self.append_long(bytes),
        }
        self.len += bytes.len();
    }

    #[cold]
    fn append_long(&mut self, bytes: &[u8]) {
        if let Some(so_far) = self.short.get(..self.len) {
            self.long = so_far.to_vec();
        }
        self.long.extend_from_slice(bytes);
    }
}

pub(super) fn parse<K: CacheKey>(key: &SourceKey) -> Option<K> {
    K::parse(&Vec::from_iter(key.parts()))
}

fn from_text<T: FromStr>(parts: &[&[u8]]) -> Option<T> {
    str::from_utf8(parts.first()?).ok()?.parse().ok()
}

macro_rules! integer_keys {
    ($($integer:ty)*) => {$(
        impl CacheKey for $integer {
            #[inline(always)]
            fn write(&self, key: &mut KeyWriter) {
                key.part(itoa::Buffer::new().format(*self).as_bytes());
            }

            fn parse(parts: &[&[u8]]) -> Option<Self> {
                from_text(parts)
            }
        }
    )*};
}

integer_keys!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

impl CacheKey for str {
    #[inline(always)]
    fn write(&self, key: &mut KeyWriter) {
        key.part(self.as_bytes());
    }
}

impl CacheKey for String {
    #[inline(always)]
    fn write(&self, key: &mut KeyWriter) {
        key.part(self.as_bytes());
    }

    fn parse(parts: &[&[u8]]) -> Option<Self> {
        from_text(parts)
    }
}

impl CacheKey for [u8] {
    #[inline(always)]
    fn write(&self, key: &mut KeyWriter) {
        key.part(self);
    }
}

impl CacheKey for Vec<u8> {
    #[inline(always)]
    fn write(&self, key: &mut KeyWriter) {
        key.part(self);
    }

    fn parse(parts: &[&[u8]]) -> Option<Self> {
        parts.first().map(|part| part.to_vec())
    }
}

impl<T: Display + FromStr + Send + Sync + 'static> CacheKey for TextKey<T> {
    fn write(&self, key: &mut KeyWriter) {
        key.part(self.0.to_string().as_bytes());
    }

    fn parse(parts: &[&[u8]]) -> Option<Self> {
        from_text(parts).map(Self)
    }
}

impl CacheKey for () {
    const PARTS: usize = 0;

    fn write(&self, _: &mut KeyWriter) {}

    fn parse(_: &[&[u8]]) -> Option<Self> {
        Some(())
    }
}

macro_rules! tuple_key {
    ($($member:ident $index:tt)*) => {
        impl<$($member: CacheKey),*> CacheKey for ($($member),*) {
            const PARTS: usize = 0 $(+ $member::PARTS)*;

            #[inline(always)]
            fn write(&self, key: &mut KeyWriter) {
                $(self.$index.write(key);)*
            }

            fn parse(mut parts: &[&[u8]]) -> Option<Self> {
                Some(($($member::parse(parts.split_off(..$member::PARTS)?)?),*))
            }
        }
    };
}

tuple_key!(A 0 B 1);
tuple_key!(A 0 B 1 C 2);
tuple_key!(A 0 B 1 C 2 D 3);
