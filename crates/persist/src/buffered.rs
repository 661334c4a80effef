//! A file behind a buffer of a fixed size, which the saving thread empties while others go on filling it.

use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

pub(crate) struct BufferedFile<F> {
    buffer: Vec<u8>,
    /// The bytes that came before those in the buffer.
    passed: u64,
    /// Taken after the lock around this, and before that is released, which keeps the bytes in order.
    pub file: Arc<Mutex<F>>,
}

impl<F: Write> BufferedFile<F> {
    pub(crate) fn new(file: F, size: usize) -> Self {
        Self { buffer: Vec::with_capacity(size), passed: 0, file: Arc::new(Mutex::new(file)) }
    }

    pub(crate) fn position(&self) -> u64 {
        self.passed + self.buffer.len() as u64
    }

    /// Writes out the buffer of the one in `owner` if it is a quarter full, leaving `spare` in its place. The owner is
    /// released first.
    pub(crate) fn drain<T>(
        mut owner: MutexGuard<T>,
        find: impl FnOnce(&mut T) -> &mut Self,
        spare: &mut Vec<u8>,
    ) -> io::Result<()> {
        let Self { buffer, passed, file } = find(&mut owner);
        if buffer.len() < buffer.capacity() / 4 {
            return Ok(());
        }
        *passed += buffer.len() as u64;
        spare.clear();
        spare.reserve_exact(buffer.capacity());
        std::mem::swap(buffer, spare);
        let file = Arc::clone(file);
        let mut file = file.lock();
        drop(owner);
        file.write_all(spare)
    }
}

impl<F: Write> Write for BufferedFile<F> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.buffer.capacity() {
            self.flush()?;
        }
        let taken = bytes.len().min(self.buffer.capacity() - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.lock().write_all(&self.buffer)?;
        self.passed += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}
