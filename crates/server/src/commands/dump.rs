//! DUMP and RESTORE: one value in the snapshot format.

use bytes::Bytes;
use tidewall_persist::{Decoded, encode};
use tidewall_rdb::{Error, Payload, write_payload};
use tidewall_spec::Routing::ByKeys;
use tidewall_spec::{DANGEROUS, GROWS, ONE, PARTIAL, R, READ, W, WRITE};
use tidewall_store::{Budget, Charge, Locked, OutOfMemory, Purpose};

use crate::exec::call::{Call, integer, word};
use crate::exec::command::Handler::{Keyed, Unlocked};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail, SYNTAX};
use crate::exec::lock::Shards;
use crate::state::events::Class;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("dump", 2, READ, Unlocked(ONE.needs(R), dump), ByKeys, "Gives a key's value in the snapshot format."),
    row("restore", -4, WRITE | GROWS | PARTIAL | DANGEROUS, Keyed(ONE.needs(W), restore), ByKeys, "Stores a value that DUMP gave."),
    row("restore-asking", -4, WRITE | GROWS | PARTIAL | DANGEROUS, Keyed(ONE.needs(W), restore), ByKeys, "As RESTORE. Another server's MIGRATE sends it."),
];

/// A value of this size is dumped or restored without asking for room.
const SMALL: usize = 1 << 20;

/// A payload on its way to a client.
struct Dumped {
    payload: Vec<u8>,
    _room: Charge,
}

impl AsRef<[u8]> for Dumped {
    fn as_ref(&self) -> &[u8] {
        &self.payload
    }
}

fn dump(call: &mut Call) -> Done {
    let server = call.server;
    let key = &call.keys[0];
    if let Some(source) = call.source(0).filter(|_| !call.connection.is_atomic()) {
        source.catch_up(call.now);
    }
    // Room is found with no lock held. A payload is never much larger than its value in memory, once that is decoded.
    let size = |entry: tidewall_store::Entry| {
        entry.memory().max(entry.contents().map_or(0, |contents| contents.len()))
    };
    let size = call.lock(Shards::OfKeys)?.peek(key).map_or(0, size);
    let bytes = size + size / 64;
    let mut room = match bytes {
        ..SMALL => server.budget().charge(Purpose::Clients, 0),
        _ => server.make_buffer_room(&call.connection.client, bytes)?,
    };
    let payload = call
        .lock(Shards::OfKeys)?
        .read(key)
        .map(|entry| write_payload(Vec::with_capacity(bytes), |value| encode(entry, value)));
    match payload.transpose().map_err(|error| Fail::new(format!("ERR {error}")))? {
        None => call.out.null(),
        Some(payload) if payload.len() < SMALL / 16 => call.out.bulk(payload),
        Some(payload) => {
            room.set(payload.capacity());
            call.out.bulk_shared(Bytes::from_owner(Dumped { payload, _room: room }));
        }
    }
    Ok(())
}

#[derive(Default)]
struct Options {
    replaces: bool,
    is_absolute: bool,
    idle_seconds: Option<u64>,
    frequency: Option<u8>,
}

impl Options {
    fn parse(mut args: &[&[u8]]) -> Result<Self, Fail> {
        let mut options = Self::default();
        while let Some(option) = args.split_off_first() {
            let mut number = || integer(args.split_off_first().ok_or(SYNTAX)?);
            match word(option).as_slice() {
                b"replace" => options.replaces = true,
                b"absttl" => options.is_absolute = true,
                b"idletime" if options.frequency.is_none() => {
                    let refusal = |_| Fail::fixed("ERR Invalid IDLETIME value, must be >= 0");
                    options.idle_seconds = Some(number()?.try_into().map_err(refusal)?);
                }
                b"freq" if options.idle_seconds.is_none() => {
                    let refusal = |_| Fail::fixed("ERR Invalid FREQ value, must be >= 0 and <= 255");
                    options.frequency = Some(number()?.try_into().map_err(refusal)?);
                }
                _ => return Err(SYNTAX),
            }
        }
        Ok(options)
    }
}

fn restore(call: &mut Call, locked: &mut Locked) -> Done {
    let key = call.keys[0];
    let now = call.now;
    let options = Options::parse(&call.args[4..])?;
    if !options.replaces && locked.peek(&key).is_some() {
        return Err(Fail::fixed("BUSYKEY Target key name already exists."));
    }
    let deadline = match call.integer(2)? {
        ..0 => return Err(Fail::fixed("ERR Invalid TTL value, must be >= 0")),
        0 => None,
        ttl => Some(ttl.saturating_add(if options.is_absolute { 0 } else { now as i64 }) as u64),
    };
    let value = decode(call.args[3], room_to_decode(call.server.budget()), call.server.longest_bulk())?;
    if deadline.is_some_and(|deadline| deadline <= now) {
        if call.remove(locked, 0) {
            call.notify(Class::Generic, "del", &key);
        }
    } else {
        value.store(locked, &key, deadline)?;
        locked.edit_usage(&key, |usage| match (options.idle_seconds, options.frequency) {
            (Some(seconds), _) => usage.with_idle(seconds.saturating_mul(1000), now),
            (_, Some(count)) => usage.with_frequency(count, now),
            (None, None) => usage,
        });
        call.notify(Class::Generic, "restore", &key);
    }
    call.out.ok();
    Ok(())
}

/// Nothing is evicted for a value until it is known to be sound, so it is built in memory that is free, with as
/// much again for storing it, or else in the margin that a full cache has above its limit.
fn room_to_decode(budget: &Budget) -> usize {
    let room = |limit: usize| (limit.saturating_sub(budget.used()) / 2).max(limit / 8).max(SMALL);
    budget.limit().map_or(usize::MAX, room)
}

fn decode(payload: &[u8], room: usize, longest: usize) -> Result<Decoded, Fail> {
    let bad = |cause: &dyn std::fmt::Display| Fail::new(format!("ERR Bad data format: {cause}"));
    let payload = Payload::new(payload, room.min(longest));
    let payload = payload.map_err(|_| Fail::fixed("ERR DUMP payload version or checksum are wrong"))?;
    match payload.read(|value| Decoded::read(value, room)) {
        Ok(Decoded::Unsupported(kind)) => {
            Err(bad(&format_args!("it is {kind}, which Tidewall does not support")))
        }
        Ok(value) if value.is_empty_collection() => Err(bad(&"it is an empty collection")),
        Ok(value) => Ok(value),
        Err(Error::TooLarge) if room == usize::MAX => {
            Err(bad(&"a string in it is longer than 'proto-max-bulk-len'"))
        }
        Err(Error::TooLarge) => Err(OutOfMemory.into()),
        Err(error) => Err(bad(&error)),
    }
}
