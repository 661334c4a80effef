//! The bounds on one run: its time, its memory and the depth of its recursion.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use mlua::{Error, Lua, Result};

/// One step can copy the whole heap, so the clock is never left unread for long.
const STEPS_PER_READING: u32 = 16;
/// The stack that one level of a recursive conversion may need, with what it calls.
const LEVEL_STACK: usize = 128 << 10;

pub(crate) const NO_MEMORY: &str = "not enough memory";

/// The error for what would not fit in a run's memory.
pub fn out_of_memory() -> Error {
    Error::MemoryError(NO_MEMORY.into())
}

/// Decides when a run has to stop. It is asked every few steps.
pub trait Watchdog {
    fn should_stop(&mut self, elapsed: Duration) -> bool;
}

/// A time limit.
impl Watchdog for Duration {
    fn should_stop(&mut self, elapsed: Duration) -> bool {
        elapsed >= *self
    }
}

#[derive(Default)]
pub struct Meter {
    /// With the start of the run.
    watchdog: RefCell<Option<(Box<dyn Watchdog>, Instant)>>,
    steps: Cell<u32>,
    is_stopped: Cell<bool>,
    /// Bytes that the run may add to the heap.
    allowance: Cell<usize>,
    ceiling: Cell<usize>,
    collect_at: Cell<usize>,
}

impl Meter {
    pub(crate) fn start(&self, lua: &Lua, allowance: usize, watchdog: Box<dyn Watchdog>) -> Result<()> {
        let used = lua.used_memory();
        self.watchdog.replace(Some((watchdog, Instant::now())));
        self.is_stopped.set(false);
        self.allowance.set(allowance);
        self.ceiling.set(used + allowance);
        self.collect_at.set(used + allowance / 4);
        lua.set_memory_limit(self.ceiling.get()).map(drop)
    }

    /// Lets the run take `bytes` more.
    pub fn extend(&self, lua: &Lua, bytes: usize) {
        if lua.set_memory_limit(self.ceiling.get() + bytes).is_ok() {
            self.allowance.set(self.allowance.get() + bytes);
            self.ceiling.set(self.ceiling.get() + bytes);
        }
    }

    pub fn allowance(&self) -> usize {
        self.allowance.get()
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.is_stopped.get()
    }

    /// Counts a step. Once the run is stopped every step fails, so `pcall` cannot carry on.
    #[inline]
    pub fn step(&self) -> Result<()> {
        self.steps.set(self.steps.get().wrapping_add(1));
        if self.steps.get().is_multiple_of(STEPS_PER_READING)
            && let Some((watchdog, started)) = &mut *self.watchdog.borrow_mut()
            && watchdog.should_stop(started.elapsed())
        {
            self.is_stopped.set(true);
        }
        if self.is_stopped.get() { Err(Error::runtime("the script was stopped")) } else { Ok(()) }
    }

    /// Counts a step that may take long, so it always reads the clock.
    pub(crate) fn long_step(&self) -> Result<()> {
        self.steps.set(STEPS_PER_READING - 1);
        self.step()
    }

    /// Luau does not collect when an allocation fails, so garbage is cleared well before the ceiling.
    #[inline]
    pub(crate) fn collect_if_due(&self, lua: &Lua) -> Result<()> {
        if lua.used_memory() > self.collect_at.get() {
            lua.gc_collect()?;
            self.collect_at.set(lua.used_memory() + (self.room(lua) / 3).max(self.ceiling.get() / 16));
        }
        Ok(())
    }

    /// The size that the heap may reach.
    pub fn ceiling(&self) -> usize {
        self.ceiling.get()
    }

    /// The bytes that the run may still take.
    pub fn room(&self, lua: &Lua) -> usize {
        self.ceiling.get().saturating_sub(lua.used_memory())
    }

    /// Goes one level down in a recursion whose depth the caller bounds.
    pub fn descend<T>(&self, level: impl FnOnce() -> Result<T>) -> Result<T> {
        self.step()?;
        stacker::maybe_grow(LEVEL_STACK, 16 * LEVEL_STACK, level)
    }
}

/// A string that is being built outside the heap, within the run's bounds.
pub(crate) struct Text<'a> {
    bytes: Vec<u8>,
    most: usize,
    meter: &'a Meter,
}

impl<'a> Text<'a> {
    pub(crate) fn new(lua: &Lua, meter: &'a Meter) -> Self {
        // It will be copied into the heap.
        Self { bytes: Vec::new(), most: meter.room(lua) / 2, meter }
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Gives the bytes, to add about `more` to them.
    pub(crate) fn grow(&mut self, more: usize) -> Result<&mut Vec<u8>> {
        self.meter.step()?;
        if self.bytes.len().saturating_add(more) > self.most {
            return Err(out_of_memory());
        }
        Ok(&mut self.bytes)
    }

    pub(crate) fn push(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.grow(bytes.as_ref().len())?.extend_from_slice(bytes.as_ref());
        Ok(())
    }

    pub(crate) fn finish(self, lua: &Lua) -> Result<mlua::LuaString> {
        lua.create_string(self.bytes)
    }
}
