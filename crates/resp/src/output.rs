//! Writing replies, in RESP2 or RESP3.

use bytes::Bytes;

use crate::double::{Spelling, whole};

/// A shorter string is cheaper to copy than to write as a piece of its own.
const MIN_SHARED_LEN: usize = 8 << 10;
/// A larger buffer is handed over with its replies, not kept for the next ones.
const MAX_KEPT_CAPACITY: usize = 512 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

/// Replies that are yet to be sent.
pub struct Output {
    pub protocol: Protocol,
    buffer: Vec<u8>,
    /// Long strings, each with the offset in `buffer` where it belongs.
    shared: Vec<(usize, Bytes)>,
    shared_len: usize,
    /// Strings that would take `buffer` past this are left out, and counted.
    ceiling: usize,
    left_out: usize,
}

/// A position to which output can be taken back.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    buffer: usize,
    shared: usize,
}

/// A piece of output. A shared one is a value whose memory is counted elsewhere.
pub struct Chunk {
    pub bytes: Bytes,
    pub is_shared: bool,
}

impl Default for Output {
    fn default() -> Self {
        Self {
            protocol: Protocol::Resp2,
            buffer: Vec::new(),
            shared: Vec::new(),
            shared_len: 0,
            ceiling: usize::MAX,
            left_out: 0,
        }
    }
}

impl Output {
    #[inline]
    pub fn ok(&mut self) {
        self.buffer.extend_from_slice(b"+OK\r\n");
    }

    pub fn status(&mut self, text: &str) {
        self.line(b'+', text);
    }

    /// `text` starts with the error's code.
    pub fn error(&mut self, text: &str) {
        self.line(b'-', text);
    }

    #[inline]
    pub fn integer(&mut self, number: impl itoa::Integer) {
        self.header(b':', number);
    }

    #[inline]
    pub fn boolean(&mut self, truth: bool) {
        let [kind, letter] = match self.protocol {
            Protocol::Resp2 => [b':', b'0' + u8::from(truth)],
            Protocol::Resp3 => [b'#', if truth { b't' } else { b'f' }],
        };
        self.buffer.extend_from_slice(&[kind, letter, b'\r', b'\n']);
    }

    #[inline]
    pub fn double(&mut self, number: f64) {
        match whole(number) {
            Some(whole) => self.formatted_double(itoa::Buffer::new().format(whole).as_bytes()),
            None => self.formatted_double(Spelling::of(number).as_ref()),
        }
    }

    /// A double whose digits the caller has chosen.
    #[inline]
    pub fn formatted_double(&mut self, text: &[u8]) {
        // Past the ceiling, `bulk` counts it and writes nothing.
        if self.protocol == Protocol::Resp2 || self.buffer.len() + text.len() > self.ceiling {
            return self.bulk(text);
        }
        self.buffer.push(b',');
        self.buffer.extend_from_slice(text);
        self.buffer.extend_from_slice(b"\r\n");
    }

    #[inline]
    pub fn null(&mut self) {
        self.buffer.extend_from_slice(if self.protocol == Protocol::Resp2 { b"$-1\r\n" } else { b"_\r\n" });
    }

    /// Nil where an array was expected.
    pub fn null_array(&mut self) {
        self.raw(if self.protocol == Protocol::Resp2 { b"*-1\r\n" } else { b"_\r\n" });
    }

    /// Begins a message that answers no request.
    pub fn push(&mut self, len: usize) {
        self.header(if self.protocol == Protocol::Resp2 { b'*' } else { b'>' }, len);
    }

    /// Appends what is already encoded.
    #[inline]
    pub fn raw(&mut self, encoded: &[u8]) {
        self.buffer.extend_from_slice(encoded);
    }

    /// As [`raw`](Self::raw), but a long reply that comes first is not copied.
    pub fn adopt(&mut self, encoded: Vec<u8>) {
        if self.buffer.is_empty() && encoded.len() > self.buffer.capacity() {
            self.buffer = encoded;
        } else {
            self.raw(&encoded);
        }
    }

    /// Takes back what was written since the mark, and gives it in one piece.
    pub fn split_off(&mut self, mark: Mark) -> Vec<u8> {
        let shared = &self.shared[mark.shared..];
        let len = self.buffer.len() - mark.buffer + shared.iter().map(|(_, text)| text.len()).sum::<usize>();
        let mut bytes = Vec::with_capacity(len);
        let mut from = mark.buffer;
        for (offset, text) in shared {
            bytes.extend_from_slice(&self.buffer[from..*offset]);
            from = *offset;
            bytes.extend_from_slice(text);
        }
        bytes.extend_from_slice(&self.buffer[from..]);
        self.rewind(mark);
        bytes
    }

    /// Empties the output, and gives it in one piece.
    pub fn take_bytes(&mut self) -> Vec<u8> {
        if self.shared.is_empty() {
            return std::mem::take(&mut self.buffer);
        }
        let mut bytes = Vec::with_capacity(self.len());
        self.drain(0, |chunk| bytes.extend_from_slice(&chunk.bytes));
        bytes
    }

    #[inline(always)]
    pub fn bulk(&mut self, text: impl AsRef<[u8]>) {
        self.bulk_bytes(text.as_ref());
    }

    /// In a large caller the compiler would make a call of each small copy here.
    #[inline(never)]
    fn bulk_bytes(&mut self, text: &[u8]) {
        self.bulk_with(text.len(), |buffer| buffer.extend_from_slice(text));
    }

    /// As [`bulk`](Self::bulk), for a string of `len` bytes that `append` writes in place.
    #[inline(always)]
    pub fn bulk_with(&mut self, len: usize, append: impl FnOnce(&mut Vec<u8>)) {
        if self.buffer.len() + len > self.ceiling {
            self.left_out += len + 16;
            return;
        }
        self.buffer.reserve(len + 16);
        let digit = |unit: usize| b'0' + (len / unit % 10) as u8;
        match len {
            0..10 => self.buffer.extend_from_slice(&[b'$', digit(1), b'\r', b'\n']),
            10..100 => self.buffer.extend_from_slice(&[b'$', digit(10), digit(1), b'\r', b'\n']),
            100..1000 => {
                self.buffer.extend_from_slice(&[b'$', digit(100), digit(10), digit(1), b'\r', b'\n'])
            }
            _ => self.long_bulk_header(len),
        }
        append(&mut self.buffer);
        self.buffer.extend_from_slice(b"\r\n");
    }

    #[inline(never)]
    fn long_bulk_header(&mut self, len: usize) {
        self.header(b'$', len);
    }

    /// As [`bulk`](Self::bulk), but a long string is not copied.
    pub fn bulk_shared(&mut self, text: Bytes) {
        if text.len() < MIN_SHARED_LEN {
            return self.bulk(text);
        }
        self.header(b'$', text.len());
        self.shared_len += text.len();
        self.shared.push((self.buffer.len(), text));
        self.buffer.extend_from_slice(b"\r\n");
    }

    /// Text that a terminal shows as it is.
    pub fn verbatim(&mut self, text: &str) {
        if self.protocol == Protocol::Resp2 {
            return self.bulk(text);
        }
        self.header(b'=', 4 + text.len());
        self.buffer.extend([b"txt:", text.as_bytes(), b"\r\n"].into_iter().flatten());
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len);
    }

    pub fn set(&mut self, len: usize) {
        self.header(if self.protocol == Protocol::Resp2 { b'*' } else { b'~' }, len);
    }

    pub fn map(&mut self, pairs: usize) {
        match self.protocol {
            Protocol::Resp2 => self.array(2 * pairs),
            Protocol::Resp3 => self.header(b'%', pairs),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len() + self.shared_len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Begins a reply that may copy `max_bytes` bytes of strings.
    #[inline]
    pub fn begin_reply(&mut self, max_bytes: usize) -> Mark {
        self.ceiling = self.buffer.len().saturating_add(max_bytes);
        self.left_out = 0;
        self.mark()
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { buffer: self.buffer.len(), shared: self.shared.len() }
    }

    /// If the reply passed its bound, and so is not whole, the bytes that it needs.
    #[inline]
    pub fn overflow(&self, since: Mark) -> Option<usize> {
        (self.left_out > 0).then(|| self.buffer.len() - since.buffer + self.left_out)
    }

    pub fn rewind(&mut self, mark: Mark) {
        self.buffer.truncate(mark.buffer);
        self.shared_len -= self.shared.drain(mark.shared..).map(|(_, text)| text.len()).sum::<usize>();
    }

    /// Puts what `write` writes at the mark. It is for a header whose count is known only after its items.
    #[inline]
    pub fn insert(&mut self, mark: Mark, write: impl FnOnce(&mut Self)) {
        let end = self.buffer.len();
        write(self);
        let len = self.buffer.len() - end;
        self.buffer[mark.buffer..].rotate_right(len);
        for (offset, _) in &mut self.shared[mark.shared..] {
            *offset += len;
        }
    }

    /// Makes room for `bytes` at once, so that the buffer does not double past them.
    pub fn reserve(&mut self, bytes: usize) {
        self.buffer.reserve_exact(bytes);
    }

    /// All of the output, if it is one piece.
    #[inline]
    pub fn contiguous(&self) -> Option<&[u8]> {
        self.shared.is_empty().then_some(&self.buffer)
    }

    /// Empties the output, passing on all but the first `sent` bytes of [`contiguous`](Self::contiguous).
    #[inline]
    pub fn drain(&mut self, sent: usize, mut take: impl FnMut(Chunk)) {
        if sent == self.buffer.len() && self.buffer.capacity() <= MAX_KEPT_CAPACITY {
            return self.buffer.clear();
        }
        let buffer = if self.buffer.capacity() > MAX_KEPT_CAPACITY {
            Bytes::from(std::mem::take(&mut self.buffer)).slice(sent..)
        } else {
            Bytes::copy_from_slice(&self.buffer[sent..])
        };
        self.buffer.clear();
        self.shared_len = 0;
        let mut from = 0;
        for (offset, text) in std::mem::take(&mut self.shared) {
            take(Chunk { bytes: buffer.slice(from..offset), is_shared: false });
            from = offset;
            take(Chunk { bytes: text, is_shared: true });
        }
        if from < buffer.len() {
            take(Chunk { bytes: buffer.slice(from..), is_shared: false });
        }
    }

    #[inline(always)]
    fn header(&mut self, kind: u8, number: impl itoa::Integer) {
        // Short numbers are pushed at a known length, which needs no call to copy them.
        match *itoa::Buffer::new().format(number).as_bytes() {
            [ones] => self.buffer.extend_from_slice(&[kind, ones, b'\r', b'\n']),
            [tens, ones] => self.buffer.extend_from_slice(&[kind, tens, ones, b'\r', b'\n']),
            ref digits => {
                self.buffer.push(kind);
                self.buffer.extend_from_slice(digits);
                self.buffer.extend_from_slice(b"\r\n");
            }
        }
    }

    /// A line break in `text`, which may quote a client or an origin, would end the reply early.
    fn line(&mut self, kind: u8, text: &str) {
        self.buffer.push(kind);
        self.buffer.extend(text.bytes().map(|byte| if byte == b'\r' || byte == b'\n' { b' ' } else { byte }));
        self.buffer.extend_from_slice(b"\r\n");
    }
}
