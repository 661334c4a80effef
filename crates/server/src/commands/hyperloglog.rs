//! HyperLogLog: counting distinct items in a string of at most 12 KB.

use std::borrow::Cow;

use tidewall_spec::Routing::{ByKeys, Local};
use tidewall_spec::{
    ADMIN, AFTER_SUBCOMMAND, ALL, FAST, GROWS, MAY_WRITE, ONE, PARTIAL, R, READ, RW, W, WRITE,
};
use tidewall_store::{Entry, Locked};
use tidewall_types::hyperloglog::{Invalid, Sketch, already_counts};

use crate::exec::call::{Call, Text, word};
use crate::exec::command::Handler::{Keyed, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, quoted};
use crate::state::events::Class;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("pfadd", -2, WRITE | GROWS | FAST | PARTIAL, Keyed(ONE.needs(W), pfadd), ByKeys, "Counts items in a HyperLogLog."),
    row("pfcount", -2, READ | MAY_WRITE, Keyed(ALL.needs(R), pfcount), ByKeys, "Estimates how many distinct items HyperLogLogs have counted."),
    row("pfmerge", -2, WRITE | GROWS | PARTIAL, Keyed(ALL.needs(RW).then(R), pfmerge), ByKeys, "Adds HyperLogLogs into the first."),
    row("pfdebug", 3, WRITE | GROWS | ADMIN | PARTIAL, Keyed(AFTER_SUBCOMMAND.needs(R), pfdebug), ByKeys, "Shows a HyperLogLog's ENCODING or registers (GETREG, DECODE), or turns it TODENSE."),
    row("pfselftest", 1, ADMIN, Plain(pfselftest), Local, "Checks the estimates of a HyperLogLog that it fills."),
];

impl From<Invalid> for Fail {
    fn from(invalid: Invalid) -> Self {
        match invalid {
            Invalid::NotASketch => Self::fixed("WRONGTYPE Key is not a valid HyperLogLog string value."),
            Invalid::Corrupt => Self::fixed("INVALIDOBJ Corrupted HLL object detected"),
        }
    }
}

fn text(entry: Option<Entry<'_>>) -> Result<Option<Cow<'_, [u8]>>, Fail> {
    Ok(entry.map(Text::of).transpose()?.map(Text::bytes))
}

/// The union of the command's keys.
fn union(call: &Call, locked: &mut Locked) -> Result<Sketch, Fail> {
    let mut sketch = Sketch::default();
    for key in call.keys {
        if let Some(text) = text(locked.read(key))? {
            sketch.merge(&text)?;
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
    if !old.as_ref().is_some_and(|old| already_counts(old, items)) {
        let mut sketch = Sketch::default();
        if let Some(old) = old {
            sketch.merge(&old)?;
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

fn pfdebug(call: &mut Call, locked: &mut Locked) -> Done {
    let entry = locked.peek(&call.keys[0]);
    let deadline = entry.and_then(|entry| entry.deadline());
    let mut sketch = Sketch::default();
    sketch.merge(&text(entry)?.ok_or(Fail::fixed("ERR The specified key does not exist"))?)?;
    let was_dense = sketch.is_dense();
    let subcommand = word(call.args[1]);
    if !was_dense && matches!(subcommand.as_slice(), b"getreg" | b"todense") {
        sketch.make_dense();
        call.put(locked, 0, &sketch.to_bytes(), deadline)?;
    }
    match subcommand.as_slice() {
        b"encoding" => call.out.status(if was_dense { "dense" } else { "sparse" }),
        b"todense" => call.out.integer(u8::from(!was_dense)),
        b"getreg" => {
            call.out.array(sketch.ranks().len());
            sketch.ranks().iter().for_each(|&rank| call.out.integer(rank));
        }
        b"decode" if was_dense => return Err(Fail::fixed("ERR HLL encoding is not sparse")),
        b"decode" => call.out.bulk(sparse_runs(&sketch).join(" ")),
        _ => return Err(Fail::new(format!("ERR Unknown PFDEBUG subcommand '{}'", quoted(call.args[1])))),
    }
    Ok(())
}

fn sparse_runs(sketch: &Sketch) -> Vec<String> {
    let describe = |run: &[u8]| match run[0] {
        0 => vec![format!("{}:{}", if run.len() > 64 { 'Z' } else { 'z' }, run.len())],
        rank => run.chunks(4).map(|run| format!("v:{rank},{}", run.len())).collect(),
    };
    sketch.ranks().chunk_by(PartialEq::eq).flat_map(describe).collect()
}

/// The estimate must be within six standard errors at each size, and be the same once it has been stored.
fn pfselftest(call: &mut Call) -> Done {
    let mut sketch = Sketch::default();
    let mut added = 0;
    for items in (0..=5).map(|power| 10_u64.pow(power)) {
        for item in std::mem::replace(&mut added, items)..items {
            sketch.add(&item.to_le_bytes());
        }
        let mut stored = Sketch::default();
        stored.merge(&sketch.to_bytes())?;
        let estimate = stored.count();
        if estimate != sketch.count() || estimate.abs_diff(items) > items.div_ceil(20) {
            return Err(Fail::new(format!("TESTFAILED {items} items were estimated as {estimate}")));
        }
    }
    call.out.ok();
    Ok(())
}
