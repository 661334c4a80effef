//! Setting and reading the TTLs of fields. The store has removed expired ones before any handler sees the hash.

use tidewall_spec::Args;
use tidewall_store::{Collection, Locked};
use tidewall_types::hash::{Hash, HashView};
use tidewall_types::members::growth;

use super::field_lists::{self, Expiring, FieldLifetime, Setting};
use super::read::reply_with_values;
use crate::commands::collections::{bulk_or_null, notify_shrunk, reply_from, shrink};
use crate::commands::expiry::Unit;
use crate::exec::call::Call;
use crate::exec::execute::refuse_partial_write;
use crate::exec::fail::{Done, Fail};
use crate::state::events::Class;

// The answers for one field.
const NO_FIELD: i64 = -2;
const NO_TTL: i64 = -1;
const NOT_MET: i64 = 0;
const CHANGED: i64 = 1;
const REMOVED: i64 = 2;

/// Gives `take` the key's hash, or an empty one.
#[inline]
fn with_resident<T>(call: &Call, locked: &mut Locked, take: impl FnOnce(HashView) -> T) -> Result<T, Fail> {
    match locked.peek(&call.keys[0]) {
        Some(entry) => Ok(entry.with_view::<Hash, _>(take)?),
        None => Ok(take(Hash::view_packed(&[]))),
    }
}

/// Most of these commands check the type before their arguments.
fn check_type(call: &Call, locked: &mut Locked) -> Done {
    with_resident(call, locked, |_| ())
}

/// Gives `lifetime` to each of the fields that `answer` says is [`CHANGED`] or [`REMOVED`], from its old deadline.
/// Those answers go to `report`.
fn retime(
    call: &mut Call,
    locked: &mut Locked,
    fields: Args,
    lifetime: FieldLifetime,
    answer: impl Fn(Option<u64>) -> i64,
    report: impl Fn(i64, &mut Call),
) -> Done {
    let growth = with_resident(call, locked, |hash| {
        // Only a field's first deadline needs room, so a full server can still change the others.
        let adds = matches!(lifetime, FieldLifetime::Until(_))
            && fields.iter().any(|field| hash.deadline(field) == Some(None));
        if adds { hash.growth_for_deadlines(fields.len()) } else { 0 }
    })?;
    let key = call.keys[0];
    let (has_changed, is_empty) = locked.edit(&key, growth, |hash: &mut Hash| {
        let mut has_changed = false;
        for field in fields {
            let answer = hash.view().deadline(field).map_or(NO_FIELD, &answer);
            has_changed |= answer >= CHANGED;
            match lifetime {
                _ if answer < CHANGED => {}
                FieldLifetime::Kept => {}
                FieldLifetime::Endless => hash.set_deadline(field, None),
                FieldLifetime::Until(deadline) => hash.set_deadline(field, Some(deadline)),
                FieldLifetime::Over => _ = hash.remove(field),
            }
            report(answer, call);
        }
        ((has_changed, hash.is_empty()), has_changed)
    })?;
    match lifetime {
        _ if !has_changed => {}
        FieldLifetime::Endless => call.notify(Class::Hash, "hpersist", &key),
        _ => notify_of_deadline(call, lifetime, is_empty),
    }
    Ok(())
}

fn notify_of_deadline(call: &Call, lifetime: FieldLifetime, is_empty: bool) {
    match lifetime {
        FieldLifetime::Until(_) => call.notify(Class::Hash, "hexpire", &call.keys[0]),
        FieldLifetime::Over => notify_shrunk(call, Class::Hash, "hdel", 0, is_empty),
        FieldLifetime::Kept | FieldLifetime::Endless => {}
    }
}

fn persisted(old: Option<u64>) -> i64 {
    old.map_or(NO_TTL, |_| CHANGED)
}

pub(super) fn expire(call: &mut Call, locked: &mut Locked, unit: Unit) -> Done {
    check_type(call, locked)?;
    let Expiring { deadline, condition, fields } = field_lists::of_hexpire(call, unit)?;
    let lifetime = FieldLifetime::ending_at(deadline, call.now);
    let answer = |old| match lifetime {
        _ if condition.is_some_and(|condition| !condition.holds(old, deadline)) => NOT_MET,
        FieldLifetime::Over => REMOVED,
        _ => CHANGED,
    };
    call.out.array(fields.len());
    retime(call, locked, fields, lifetime, answer, |answer, call| call.out.integer(answer))
}

pub(super) fn hpersist(call: &mut Call, locked: &mut Locked) -> Done {
    check_type(call, locked)?;
    let fields = field_lists::plain(call.args)?;
    call.out.array(fields.len());
    retime(call, locked, fields, FieldLifetime::Endless, persisted, |answer, call| call.out.integer(answer))
}

pub(super) fn ttl(call: &mut Call, locked: &mut Locked, unit: Unit) -> Done {
    let args = call.args;
    let origin = unit.origin(call);
    let rounded_up = |deadline: u64| (deadline as i64 - origin + unit.millis - 1) / unit.millis;
    reply_from::<Hash>(call, locked, |hash, out| {
        let fields = field_lists::plain(args)?;
        out.array(fields.len());
        for field in fields {
            out.integer(
                hash.deadline(field).map_or(NO_FIELD, |deadline| deadline.map_or(NO_TTL, rounded_up)),
            );
        }
        Ok(())
    })
}

pub(super) fn hgetex(call: &mut Call, locked: &mut Locked) -> Done {
    check_type(call, locked)?;
    let (lifetime, fields) = field_lists::of_hgetex(call)?;
    if let Some(source) = call.source(0).filter(|_| lifetime != FieldLifetime::Kept) {
        return Err(refuse_partial_write(call.command, source.name()));
    }
    let mark = call.out.mark();
    reply_with_values(call, locked, fields)?;
    match lifetime {
        _ if call.out.overflow(mark).is_some() => Ok(()),
        FieldLifetime::Kept => Ok(()),
        FieldLifetime::Endless => retime(call, locked, fields, lifetime, persisted, |_, _| ()),
        FieldLifetime::Until(_) => retime(call, locked, fields, lifetime, |_| CHANGED, |_, _| ()),
        FieldLifetime::Over => {
            // A field that is named twice is gone the second time.
            call.out.rewind(mark);
            take(call, locked, fields)
        }
    }
}

pub(super) fn hgetdel(call: &mut Call, locked: &mut Locked) -> Done {
    check_type(call, locked)?;
    take(call, locked, field_lists::plain(call.args)?)
}

fn take(call: &mut Call, locked: &mut Locked, fields: Args) -> Done {
    call.out.array(fields.len());
    shrink(call, locked, Class::Hash, "hdel", |hash: &mut Hash, out| {
        let mut removed = 0;
        for field in fields {
            bulk_or_null(out, hash.view().get(field));
            removed += usize::from(hash.remove(field));
        }
        removed
    })?;
    Ok(())
}

pub(super) fn hsetex(call: &mut Call, locked: &mut Locked) -> Done {
    let Setting { lifetime, must_exist, pairs } = field_lists::of_hsetex(call)?;
    let (is_met, for_deadlines) = with_resident(call, locked, |hash| {
        let is_met = must_exist
            .is_none_or(|wanted| pairs.iter().all(|[field, _]| hash.get(field).is_some() == wanted));
        (is_met, hash.growth_for_deadlines(pairs.len()))
    })?;
    if is_met {
        let of_pairs: usize = pairs.iter().map(|[field, value]| growth(field.len() + value.len())).sum();
        let bytes = match lifetime {
            FieldLifetime::Kept | FieldLifetime::Endless => of_pairs,
            FieldLifetime::Until(_) => of_pairs + for_deadlines,
            FieldLifetime::Over => 0,
        };
        let is_empty = call.edit(locked, 0, bytes, |hash: &mut Hash| {
            for [field, value] in pairs {
                match lifetime {
                    FieldLifetime::Kept => hash.update(field, value),
                    FieldLifetime::Endless => _ = hash.insert(field, value),
                    FieldLifetime::Until(deadline) => _ = hash.insert_until(field, value, Some(deadline)),
                    FieldLifetime::Over => _ = hash.remove(field),
                }
            }
            (hash.is_empty(), true)
        })?;
        call.notify(Class::Hash, "hset", &call.keys[0]);
        notify_of_deadline(call, lifetime, is_empty);
    }
    call.out.integer(u8::from(is_met));
    Ok(())
}
