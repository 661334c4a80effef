//! HyperLogLog: counting distinct items in a string of at most 12 KB.

use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{ALL, FAST, GROWS, MAY_WRITE, ONE, PARTIAL, R, READ, RW, W, WRITE};
use tidewall_store::{Entry, Locked};
use tidewall_types::hyperloglog::{Invalid, Sketch, already_counts};

use crate::exec::call::{Call, Text};
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail};
use crate::state::events::Class;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("pfadd", -2, WRITE | GROWS | FAST | PARTIAL, Keyed(ONE.needs(W), pfadd), ByKeys, "Counts items in a HyperLogLog."),
    row("pfcount", -2, READ | MAY_WRITE, Keyed(ALL.needs(R), pfcount), ByKeys, "Estimates how many distinct items HyperLogLogs have counted."),
    row("pfmerge", -2, WRITE | GROWS | PARTIAL, Keyed(ALL.needs(RW).then(R), pfmerge), ByKeys, "Adds HyperLogLogs into the first."),
];

impl From<Invalid> for Fail {
    fn from(invalid: Invalid) -> Self {
        match invalid {
            Invalid::NotASketch => Self::fixed("WRONGTYPE Key is not a valid HyperLogLog string value."),
            Invalid::Corrupt => Self::fixed("INVALIDOBJ Corrupted HLL object detected"),
        }
    }
}

fn text(entry: Option<Entry<'_>>) -> Result<Option<&[u8]>, Fail> {
    Ok(entry.map(Text::of).transpose()?.map(Text::bytes))
}

/// The union of the command's keys.
fn union(call: &Call, locked: &mut Locked) -> Result<Sketch, Fail> {
    let mut sketch = Sketch::default();
    for key in call.keys {
        if let Some(text) = text(locked.read(key))? {
            sketch.merge(text)?;
        }
    }
    Ok(sketch)
}

fn store(call: &mut Call, locked: &mut Locked, sketch: &Sketch) -> Done {
    let deadline = locked.peek(&call.keys[0]).and_then(|entry| entry.deadline());
    call.put(locked, 0, &sketch.to_bytes(), deadline)?;
    call.notify(Class::String, "pfadd", &call.keys[0]);
    Ok(())
}

fn pfadd(call: &mut Call, locked: &mut Locked) -> Done {
    let items = &call.args[2..];
    let old = text(locked.read(&call.keys[0]))?;
    let mut has_changed = old.is_none();
    if !old.is_some_and(|old| already_counts(old, items)) {
        let mut sketch = Sketch::default();
        if let Some(old) = old {
            sketch.merge(old)?;
        }
        for item in items.iter() {
            has_changed |= sketch.add(item);
        }
        if has_changed {
            store(call, locked, &sketch)?;
        }
    }
    call.out.integer(u8::from(has_changed));
    Ok(())
}

fn pfcount(call: &mut Call, locked: &mut Locked) -> Done {
    let count = union(call, locked)?.count();
    call.out.integer(count.min(i64::MAX as u64));
    Ok(())
}

fn pfmerge(call: &mut Call, locked: &mut Locked) -> Done {
    let sketch = union(call, locked)?;
    store(call, locked, &sketch)?;
    call.out.ok();
    Ok(())
}
