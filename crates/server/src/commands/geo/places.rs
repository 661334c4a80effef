//! Adding places, and asking about them by name.

use smallvec::SmallVec;
use tidewall_resp::Output;
use tidewall_store::Locked;
use tidewall_types::geo::Point;
use tidewall_types::sorted_set::SortedSet;

use super::{parse_point, parse_unit, reply_with_distance, reply_with_point};
use crate::commands::collections::{bulk_or_null, reply_from};
use crate::exec::call::{Call, word};
use crate::exec::fail::{Done, SYNTAX};
use crate::state::events::Class;

pub(super) fn geoadd(call: &mut Call, locked: &mut Locked) -> Done {
    let mut must_exist = None;
    let mut counts_moves = false;
    let mut args = &call.args[2..];
    while let [option, rest @ ..] = args {
        match word(option).as_slice() {
            b"nx" | b"xx" => {
                let wanted = option.eq_ignore_ascii_case(b"xx");
                if *must_exist.get_or_insert(wanted) != wanted {
                    return Err(SYNTAX);
                }
            }
            b"ch" => counts_moves = true,
            _ => break,
        }
        args = rest;
    }
    let (places @ [_, ..], []) = args.as_chunks() else { return Err(SYNTAX) };
    let mut scores = SmallVec::<[f64; 8]>::new();
    let mut growth = 0;
    for [longitude, latitude, member] in places {
        scores.push(parse_point(longitude, latitude)?.score());
        growth += SortedSet::growth(member);
    }
    let mut added = 0_usize;
    let mut moved = 0_usize;
    let is_allowed = |old: Option<f64>| must_exist.is_none_or(|wanted| wanted == old.is_some());
    call.edit(locked, 0, growth, |set: &mut SortedSet| {
        for ([.., member], &score) in places.iter().zip(&scores) {
            match set.update(member, |old| is_allowed(old).then_some(score)) {
                old if !is_allowed(old) => {}
                None => added += 1,
                Some(old) => moved += usize::from(old != score),
            }
        }
        ((), added + moved > 0)
    })?;
    if added + moved > 0 {
        call.notify(Class::SortedSet, "zadd", &call.keys[0]);
    }
    call.out.integer(if counts_moves { added + moved } else { added });
    Ok(())
}

/// Replies with an array of what `describe` writes for each member that the command names.
fn describe_each(call: &mut Call, locked: &mut Locked, describe: fn(Option<Point>, &mut Output)) -> Done {
    let members = &call.args[2..];
    reply_from::<SortedSet>(call, locked, |set, out| {
        out.array(members.len());
        for member in members {
            describe(set.score(member).map(Point::of_score), out);
        }
        Ok(())
    })
}

pub(super) fn geopos(call: &mut Call, locked: &mut Locked) -> Done {
    describe_each(call, locked, |point, out| match point {
        Some(point) => reply_with_point(point, out),
        None => out.null_array(),
    })
}

pub(super) fn geohash(call: &mut Call, locked: &mut Locked) -> Done {
    describe_each(call, locked, |point, out| {
        bulk_or_null(out, point.map(Point::geohash).as_ref().map(|letters| letters.as_slice()));
    })
}

pub(super) fn geodist(call: &mut Call, locked: &mut Locked) -> Done {
    let unit = match call.args[4..] {
        [] => 1.0,
        [unit] => parse_unit(unit)?,
        _ => return Err(SYNTAX),
    };
    let members = [call.args[2], call.args[3]];
    reply_from::<SortedSet>(call, locked, |set, out| {
        match members.map(|member| set.score(member).map(Point::of_score)) {
            [Some(from), Some(to)] => reply_with_distance(from.distance_to(to) / unit, out),
            _ => out.null(),
        }
        Ok(())
    })
}
