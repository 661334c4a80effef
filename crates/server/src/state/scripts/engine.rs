//! A Lua state with the `redis` library, and the account of its heap.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tidewall_lua::Sandbox;
use tidewall_lua::mlua::{self, Lua, Value};
use tidewall_resp::Output;
use tidewall_store::{Budget, Charge, Purpose};

use super::api::{self, Pending};
use super::to_reply::Fields;

/// Between runs, a heap is collected when it has grown by this much, or by a quarter if that is more.
const MOST_GARBAGE: usize = 1 << 20;
/// Smaller changes of a heap are not worth a write to the shared budget.
const CHARGE_STEP: usize = 64 << 10;

pub(crate) struct Engine {
    pub sandbox: Sandbox,
    pub pending: Pending,
    pub fields: Fields,
    /// Takes the reply of each command that a run calls.
    pub replies: Output,
    pub heap: Heap,
    collect_at: usize,
}

pub(crate) struct Heap {
    charge: Charge,
    /// The sum that INFO shows.
    total: Arc<AtomicUsize>,
}

impl Engine {
    /// `extend` runs before the globals become read-only. An error is a reply.
    pub(crate) fn new<T>(
        budget: &Arc<Budget>,
        total: &Arc<AtomicUsize>,
        extend: impl FnOnce(&Lua) -> mlua::Result<T>,
    ) -> Result<(Self, T), String> {
        let started =
            Sandbox::new(|lua, meter| Ok((api::install(lua, meter)?, Fields::new(lua)?, extend(lua)?)));
        let (sandbox, (pending, fields, extension)) =
            started.map_err(|why| format!("ERR Lua did not start: {why}"))?;
        let heap = Heap { charge: budget.charge(Purpose::Pending, 0), total: Arc::clone(total) };
        let collect_at = sandbox.lua().used_memory() + MOST_GARBAGE;
        Ok((Self { sandbox, pending, fields, replies: Output::default(), heap, collect_at }, extension))
    }

    /// Settles the heap's account after a run. If that took a collection, gives the bytes that are left.
    #[inline]
    pub(crate) fn tidy(&mut self) -> Option<usize> {
        if self.sandbox.lua().used_memory() > self.collect_at {
            return Some(self.collect());
        }
        self.heap.measure(self.sandbox.lua());
        None
    }

    pub(crate) fn collect(&mut self) -> usize {
        // A collection that fails leaves the heap as it was, and that is then counted.
        let _ = self.sandbox.collect();
        let left = self.sandbox.lua().used_memory();
        self.collect_at = left + MOST_GARBAGE.max(left / 4);
        self.heap.set(left);
        left
    }

    /// The error that a raised value stands for, code first.
    pub(crate) fn error_of(&self, raised: &Value) -> String {
        match raised.as_table().map(|table| table.raw_get(&self.fields.err)) {
            None => format!("ERR {}", shown(raised)),
            Some(Ok(text @ Value::String(_))) => shown(&text),
            Some(_) => "ERR unknown error".into(),
        }
    }
}

/// A value as text, cut to a length that suits an error.
fn shown(value: &Value) -> String {
    const LONGEST: usize = 64 << 10;
    match value {
        Value::String(text) => {
            let text = text.as_bytes();
            String::from_utf8_lossy(&text[..text.len().min(LONGEST)]).into()
        }
        other => other.to_string().unwrap_or_else(|_| other.type_name().into()),
    }
}

impl Heap {
    #[inline]
    pub(crate) fn measure(&mut self, lua: &Lua) {
        if lua.used_memory().abs_diff(self.charge.bytes()) >= CHARGE_STEP {
            self.set(lua.used_memory());
        }
    }

    fn set(&mut self, bytes: usize) {
        self.total.fetch_add(bytes.wrapping_sub(self.charge.bytes()), Relaxed);
        self.charge.set(bytes);
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        self.set(0);
    }
}
