//! Reading hashes, a source's too.

use tidewall_resp::Protocol;
use tidewall_store::{Kind, Locked};
use tidewall_types::hash::{Hash, Pair};

use crate::commands::collections::sample::Sample;
use crate::commands::collections::scan::{self, Options};
use crate::commands::collections::{bulk_or_null, reply_from};
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};

pub(super) fn hget(call: &mut Call, locked: &mut Locked) -> Done {
    let field = call.args[2];
    reply_from::<Hash>(call, locked, |hash, out| {
        bulk_or_null(out, hash.get(field));
        Ok(())
    })
}

pub(super) fn hmget(call: &mut Call, locked: &mut Locked) -> Done {
    let args = call.args;
    reply_with_values(call, locked, &args[2..])
}

pub(super) fn reply_with_values(call: &mut Call, locked: &mut Locked, fields: &[&[u8]]) -> Done {
    reply_from::<Hash>(call, locked, |hash, out| {
        out.array(fields.len());
        for field in fields.iter() {
            bulk_or_null(out, hash.get(field));
        }
        Ok(())
    })
}

pub(super) fn hlen(call: &mut Call, locked: &mut Locked) -> Done {
    let len = call.view::<Hash, _>(locked, 0, |hash, _| hash.len())?;
    call.out.integer(len.unwrap_or(0));
    Ok(())
}

fn value_len(call: &mut Call, locked: &mut Locked) -> Result<Option<usize>, Fail> {
    let field = call.args[2];
    Ok(call.view::<Hash, _>(locked, 0, |hash, _| hash.get(field).map(<[u8]>::len))?.flatten())
}

pub(super) fn hstrlen(call: &mut Call, locked: &mut Locked) -> Done {
    let len = value_len(call, locked)?;
    call.out.integer(len.unwrap_or(0));
    Ok(())
}

pub(super) fn hexists(call: &mut Call, locked: &mut Locked) -> Done {
    let len = value_len(call, locked)?;
    call.out.integer(u8::from(len.is_some()));
    Ok(())
}

pub(super) fn hgetall(call: &mut Call, locked: &mut Locked) -> Done {
    reply_from::<Hash>(call, locked, |hash, out| {
        out.map(hash.len());
        for (field, value) in hash.iter() {
            out.bulk(field);
            out.bulk(value);
        }
        Ok(())
    })
}

pub(super) fn list(call: &mut Call, locked: &mut Locked, part: fn(Pair<'_>) -> &[u8]) -> Done {
    reply_from::<Hash>(call, locked, |hash, out| {
        out.array(hash.len());
        for pair in hash.iter() {
            out.bulk(part(pair));
        }
        Ok(())
    })
}

pub(super) fn hrandfield(call: &mut Call, locked: &mut Locked) -> Done {
    let [count, rest @ ..] = &call.args[2..] else {
        return reply_from::<Hash>(call, locked, |hash, out| {
            bulk_or_null(out, fastrand::choice(0..hash.len()).map(|position| hash.by_position()(position).0));
            Ok(())
        });
    };
    let sample = Sample::parse_with(count, rest, "withvalues")?;
    reply_from::<Hash>(call, locked, |hash, out| {
        let (count, positions) = sample.positions(hash.len())?;
        let is_nested = sample.with_values && out.protocol == Protocol::Resp3;
        out.array(if sample.with_values && !is_nested { 2 * count } else { count });
        for (field, value) in positions.map(hash.by_position()) {
            if is_nested {
                out.array(2);
            }
            out.bulk(field);
            if sample.with_values {
                out.bulk(value);
            }
        }
        Ok(())
    })
}

pub(super) fn hscan(call: &mut Call, locked: &mut Locked) -> Done {
    let cursor = scan::cursor(call.args[2])?;
    let options = &call.args[3..];
    reply_from::<Hash>(call, locked, |hash, out| {
        let options = Options::parse(if hash.is_empty() { &[] } else { options }, Kind::Hash)?;
        let positions = options.positions(cursor, hash.len(), hash.is_packed());
        let found: Vec<_> =
            positions.clone().map(hash.by_position()).filter(|(field, _)| options.matches(field)).collect();
        scan::begin_reply(
            out,
            positions.start,
            if options.with_values { 2 * found.len() } else { found.len() },
        );
        for (field, value) in found {
            out.bulk(field);
            if options.with_values {
                out.bulk(value);
            }
        }
        Ok(())
    })
}
