//! BF.*: Bloom filters, with RedisBloom's replies. Some of its errors have no code.

use std::num::NonZeroU32;

use tidewall_resp::{Protocol, parse_integer};
use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{FAST, Flags, GROWS, ONE, PARTIAL, PROBES, R, READ, RW, WRITE};
use tidewall_store::bloom::{Added, Filter, FilterError, MAX_EXPANSION, Shape};
use tidewall_store::{Entry, Locked, Value};

use crate::exec::call::{Call, word};
use crate::exec::command::Handler::Keyed;
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, OUT_OF_MEMORY, WRONG_TYPE, quoted};

const ADDS: Flags = WRITE | GROWS | PARTIAL;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("bf.reserve", -4, ADDS, Keyed(ONE.needs(RW), reserve), ByKeys, "Makes a filter with an error rate and a capacity."),
    row("bf.add", 3, ADDS | FAST | PROBES, Keyed(ONE.needs(RW), add), ByKeys, "Adds an item, and says whether it was new."),
    row("bf.madd", -3, ADDS, Keyed(ONE.needs(RW), madd), ByKeys, "Adds several items."),
    row("bf.insert", -4, ADDS, Keyed(ONE.needs(RW), insert), ByKeys, "Adds items, making the filter to order if it is missing."),
    row("bf.exists", 3, READ | FAST | PROBES, Keyed(ONE.needs(R), exists), ByKeys, "Says whether an item may have been added."),
    row("bf.mexists", -3, READ, Keyed(ONE.needs(R), mexists), ByKeys, "Says the same of several items."),
    row("bf.card", 2, READ | FAST, Keyed(ONE.needs(R), card), ByKeys, "Counts the items that were added as new."),
    row("bf.info", -2, READ | FAST, Keyed(ONE.needs(R), info), ByKeys, "Describes a filter."),
    row("bf.scandump", 3, READ, Keyed(ONE.needs(R), scandump), ByKeys, "Gives a filter a chunk at a time."),
    row("bf.loadchunk", 4, ADDS, Keyed(ONE.needs(RW), loadchunk), ByKeys, "Restores a chunk from BF.SCANDUMP."),
];

const DEFAULT_SHAPE: Shape = Shape { error_rate: 0.01, capacity: 100, expansion: NonZeroU32::new(2) };
/// RedisBloom's bound, which is below the filter's own.
const MOST_CAPACITY: i64 = 1 << 30;
const NOT_FOUND: Fail = Fail::fixed("ERR not found");

impl From<FilterError> for Fail {
    fn from(error: FilterError) -> Self {
        match error {
            FilterError::NonScaling => Self::fixed("ERR non scaling filter is full"),
            FilterError::OutOfMemory => Self::fixed(OUT_OF_MEMORY),
            FilterError::Corrupt => Self::fixed("ERR received bad data"),
            FilterError::Cursor => Self::fixed("ERR invalid offset - no link found"),
            FilterError::LongChunk => Self::fixed("ERR invalid chunk - Too big for current filter"),
            other => Self::new(format!("ERR {other}")),
        }
    }
}

#[inline]
fn filter_of(entry: Option<Entry<'_>>) -> Result<Option<&Filter>, Fail> {
    match entry.map(|entry| entry.value()) {
        None => Ok(None),
        Some(Value::Filter(filter)) => Ok(Some(filter)),
        Some(_) => Err(WRONG_TYPE),
    }
}

fn create(call: &Call, locked: &mut Locked, shape: Shape) -> Done {
    locked.put_filter(&call.keys[0], shape.memory()?, || Ok(Filter::new(shape)?))
}

fn error_rate(text: &[u8]) -> Result<f64, Fail> {
    match str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok()).filter(|rate| !rate.is_nan()) {
        None => Err(Fail::fixed("ERR bad error rate")),
        Some(rate) if rate > 0.0 && rate < 1.0 => Ok(rate),
        Some(_) => Err(Fail::fixed("ERR error rate must be in the range (0.000000, 1.000000)")),
    }
}

fn capacity(text: &[u8]) -> Result<u64, Fail> {
    match parse_integer(text).ok_or(Fail::fixed("ERR bad capacity"))? {
        capacity @ 1..=MOST_CAPACITY => Ok(capacity as u64),
        _ => Err(Fail::new(format!("ERR capacity must be in the range [1, {MOST_CAPACITY}]"))),
    }
}

/// An expansion of 0 means non-scaling.
fn expansion(text: &[u8]) -> Result<Option<NonZeroU32>, Fail> {
    match u32::try_from(parse_integer(text).ok_or(Fail::fixed("ERR bad expansion"))?) {
        Ok(expansion @ ..=MAX_EXPANSION) => Ok(NonZeroU32::new(expansion)),
        _ => Err(Fail::new(format!("ERR expansion must be in the range [0, {MAX_EXPANSION}]"))),
    }
}

fn reserve(call: &mut Call, locked: &mut Locked) -> Done {
    if call.args.len() > 7 {
        return Err(Fail::arity("bf.reserve"));
    }
    let mut shape =
        Shape { error_rate: error_rate(call.args[2])?, capacity: capacity(call.args[3])?, ..DEFAULT_SHAPE };
    let mut options = call.args[4..].iter();
    let mut scales = true;
    let mut asked_to_expand = false;
    while let Some(option) = options.next() {
        match word(option).as_slice() {
            b"nonscaling" => scales = false,
            b"expansion" => {
                shape.expansion = expansion(options.next().ok_or(Fail::fixed("ERR no expansion"))?)?;
                asked_to_expand = shape.expansion.is_some();
            }
            _ => return Err(Fail::new(format!("ERR unknown option '{}'", quoted(option)))),
        }
    }
    if asked_to_expand && !scales {
        return Err(Fail::fixed("Nonscaling filters cannot expand"));
    }
    if filter_of(locked.peek(&call.keys[0]))?.is_some() {
        return Err(Fail::fixed("ERR item exists"));
    }
    create(call, locked, Shape { expansion: shape.expansion.filter(|_| scales), ..shape })?;
    call.out.ok();
    Ok(())
}

/// Adds to the key's filter, which must exist, growing it if need be. Says whether the item was new.
fn add_item(call: &Call, locked: &mut Locked, item: &[u8]) -> Result<bool, Fail> {
    let key = &call.keys[0];
    loop {
        let added = locked.edit_filter(key, |filter| match filter.add(item) {
            Added::Full => Err(filter.growth()),
            added => Ok(added == Added::New),
        });
        match added.ok_or(NOT_FOUND)? {
            Ok(is_new) => return Ok(is_new),
            Err(growth) => {
                let _room = locked.reserve(key, growth?)?;
                locked.edit_filter(key, Filter::grow).ok_or(NOT_FOUND)??;
            }
        }
    }
}

fn create_if_missing(call: &Call, locked: &mut Locked, shape: Option<Shape>) -> Done {
    match filter_of(locked.peek(&call.keys[0]))? {
        Some(_) => Ok(()),
        None => create(call, locked, shape.ok_or(NOT_FOUND)?),
    }
}

fn add(call: &mut Call, locked: &mut Locked) -> Done {
    create_if_missing(call, locked, Some(DEFAULT_SHAPE))?;
    let is_new = add_item(call, locked, call.args[2])?;
    call.out.boolean(is_new);
    Ok(())
}

/// An item that cannot be added ends the array with its error.
fn add_all(call: &mut Call, locked: &mut Locked, shape: Option<Shape>, items: &[&[u8]]) -> Done {
    create_if_missing(call, locked, shape)?;
    let mut were_new = Vec::with_capacity(items.len());
    let outcome =
        items.iter().try_for_each(|item| add_item(call, locked, item).map(|is_new| were_new.push(is_new)));
    call.out.array(were_new.len() + usize::from(outcome.is_err()));
    for is_new in were_new {
        call.out.boolean(is_new);
    }
    if let Err(Fail::Error(text)) = outcome {
        call.out.error(&text);
    }
    Ok(())
}

fn madd(call: &mut Call, locked: &mut Locked) -> Done {
    add_all(call, locked, Some(DEFAULT_SHAPE), &call.args[2..])
}

fn insert(call: &mut Call, locked: &mut Locked) -> Done {
    let mut shape = DEFAULT_SHAPE;
    let mut scales = true;
    let mut creates = true;
    let mut options = call.args[2..].iter();
    loop {
        let mut next = || options.next().ok_or_else(|| Fail::arity("bf.insert"));
        match word(next()?).as_slice() {
            b"items" => break,
            b"capacity" => shape.capacity = capacity(next()?).or(Err(Fail::fixed("Bad capacity")))?,
            b"error" => shape.error_rate = error_rate(next()?).or(Err(Fail::fixed("Bad error rate")))?,
            b"expansion" => shape.expansion = expansion(next()?).or(Err(Fail::fixed("Bad expansion")))?,
            b"nocreate" => creates = false,
            b"nonscaling" => scales = false,
            _ => return Err(Fail::fixed("Unknown argument received")),
        }
    }
    if options.len() == 0 {
        return Err(Fail::arity("bf.insert"));
    }
    shape.expansion = shape.expansion.filter(|_| scales);
    add_all(call, locked, creates.then_some(shape), options.as_slice())
}

fn exists(call: &mut Call, locked: &mut Locked) -> Done {
    let filter = filter_of(locked.read(&call.keys[0])).ok().flatten();
    for item in &call.args[2..] {
        call.out.boolean(filter.is_some_and(|filter| filter.contains(item)));
    }
    Ok(())
}

fn mexists(call: &mut Call, locked: &mut Locked) -> Done {
    call.out.array(call.args.len() - 2);
    exists(call, locked)
}

fn card(call: &mut Call, locked: &mut Locked) -> Done {
    call.out.integer(filter_of(locked.read(&call.keys[0]))?.map_or(0, Filter::len));
    Ok(())
}

fn info(call: &mut Call, locked: &mut Locked) -> Done {
    if call.args.len() > 3 {
        return Err(Fail::arity("bf.info"));
    }
    let filter = filter_of(locked.read(&call.keys[0]))?.ok_or(NOT_FOUND)?;
    let mut fields = vec![
        ("capacity", "Capacity", Some(filter.capacity())),
        ("size", "Size", Some(filter.memory() as u64)),
        ("filters", "Number of filters", Some(filter.layers() as u64)),
        ("items", "Number of items inserted", Some(filter.len())),
        ("expansion", "Expansion rate", filter.expansion().map(|expansion| expansion.get().into())),
    ];
    let asked = call.args.get(2);
    fields.retain(|(option, ..)| asked.is_none_or(|asked| asked.eq_ignore_ascii_case(option.as_bytes())));
    if fields.is_empty() {
        return Err(Fail::fixed("Invalid information value"));
    }
    let is_labelled = asked.is_none() || call.out.protocol == Protocol::Resp3;
    match is_labelled {
        true => call.out.map(fields.len()),
        false => call.out.array(1),
    }
    for (_, label, figure) in fields {
        if is_labelled {
            call.out.status(label);
        }
        match figure {
            Some(figure) => call.out.integer(figure),
            None => call.out.null(),
        }
    }
    Ok(())
}

fn cursor(call: &Call, not_a_number: &'static str) -> Result<u64, Fail> {
    let cursor = parse_integer(call.args[2]).ok_or(Fail::fixed(not_a_number))?;
    Ok(u64::try_from(cursor).map_err(|_| FilterError::Cursor)?)
}

fn scandump(call: &mut Call, locked: &mut Locked) -> Done {
    let filter = filter_of(locked.read(&call.keys[0]))?.ok_or(NOT_FOUND)?;
    let (next, chunk) = filter.dump(cursor(call, "Second argument must be numeric")?)?.unwrap_or_default();
    call.out.array(2);
    call.out.integer(next);
    call.out.bulk(chunk);
    Ok(())
}

fn loadchunk(call: &mut Call, locked: &mut Locked) -> Done {
    let key = &call.keys[0];
    let cursor = cursor(call, "ERR Second argument must be numeric")?;
    let chunk = call.args[3];
    match (filter_of(locked.peek(key))?.is_some(), cursor) {
        (false, 1) => {
            let bytes = Filter::memory_of_header(chunk)?;
            locked.put_filter(key, bytes, || Filter::from_header(chunk).map_err(Fail::from))?;
        }
        (true, 1) => return Err(Fail::fixed("ERR item exists")),
        _ => locked.edit_filter(key, |filter| filter.load_chunk(cursor, chunk)).ok_or(NOT_FOUND)??,
    }
    call.out.ok();
    Ok(())
}
