//! Running a search, and giving or storing what it finds.

use tidewall_resp::Output;
use tidewall_store::{Key, Locked};
use tidewall_types::geo::Point;
use tidewall_types::sorted_set::{Scored, SortedSet, SortedSetView};

use super::query::{Form, Order, Query, Scores};
use super::{reply_with_distance, reply_with_point};
use crate::commands::sorted_sets::storing::{FREE_BYTES, room_for, size_of_set, store_at};
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};

/// A place, and its distance in metres.
type Found<'a> = (Scored<'a>, f64);

/// A list of places may be half empty, or be copied while it is sorted.
const BYTES_PER_PLACE: usize = 2 * size_of::<Found>();

pub(super) fn search(call: &mut Call, locked: &mut Locked, form: Form) -> Done {
    let (source_index, destination_index, event) = match form {
        Form::SearchStore => (1, 0, "geosearchstore"),
        _ => (0, 1, "georadiusstore"),
    };
    let source = &call.keys[source_index];
    let set = locked.read(source).map(|entry| entry.view::<SortedSet>()).transpose()?.unwrap_or_default();
    let query = Query::parse(call, form, set)?;
    // Most searches are small, and run once. Another is measured first, and runs again when it has its room.
    let result = match finish(&query, set, FREE_BYTES, call.out) {
        Some(result) => result,
        None => {
            let bytes = bytes_needed(&query, set);
            let _room = room_for(locked, source, bytes)?;
            finish(&query, set_of(locked, source)?, usize::MAX, call.out)
                .expect("nothing is too large for that")
        }
    };
    result.map_or(Ok(()), |result| store_at(call, locked, destination_index, event, result))
}

fn set_of<'l>(locked: &'l Locked, key: &Key) -> Result<SortedSetView<'l>, Fail> {
    Ok(locked.entry(key).map(|entry| entry.view::<SortedSet>()).transpose()?.unwrap_or_default())
}

/// Replies, or gives the set that is to be stored. It gives up, with nothing written, if that takes over `room` bytes.
fn finish(query: &Query, set: SortedSetView, room: usize, out: &mut Output) -> Option<Option<SortedSet>> {
    let found = choose(query, set, room / BYTES_PER_PLACE)?;
    let Some(scores) = query.stores else {
        reply(query, &found, out);
        return Some(None);
    };
    let members = found.iter().map(|&((member, score), distance)| match scores {
        Scores::Places => (member, score),
        Scores::Distances => (member, distance / query.unit),
    });
    (size_of_set(members.clone()) <= room).then(|| Some(members.collect()))
}

/// The places that may be in the result.
fn candidates<'a>(query: &Query, set: SortedSetView<'a>) -> impl Iterator<Item = Found<'a>> + use<'a> {
    let most = query.count.filter(|_| query.takes_any).unwrap_or(usize::MAX);
    query.area.into_iter().flat_map(move |area| area.search(set)).take(most)
}

/// With a count, a list of this length is cut down to the best.
fn longest_list(query: &Query) -> usize {
    query.count.map_or(usize::MAX, |count| count.saturating_mul(2).max(64))
}

/// The result in its order, unless finding it takes a list of over `most` places.
fn choose<'a>(query: &Query, set: SortedSetView<'a>, most: usize) -> Option<Vec<Found<'a>>> {
    let keep_best = |found: &mut Vec<Found>| {
        match query.order {
            Some(Order::NearestFirst) => found.sort_by(|left, right| left.1.total_cmp(&right.1)),
            Some(Order::FarthestFirst) => found.sort_by(|left, right| right.1.total_cmp(&left.1)),
            None => {}
        }
        found.truncate(query.count.unwrap_or(usize::MAX));
    };
    let longest = longest_list(query);
    let mut found = Vec::with_capacity(32);
    for place in candidates(query, set) {
        if found.len() == longest {
            keep_best(&mut found);
        } else if found.len() == most {
            return None;
        }
        found.push(place);
    }
    keep_best(&mut found);
    Some(found)
}

fn bytes_needed(query: &Query, set: SortedSetView) -> usize {
    let mut places = 0_usize;
    let mut of_all = 0;
    let mut of_largest = 0;
    for ((member, _), _) in candidates(query, set) {
        places += 1;
        of_all += SortedSet::growth(member);
        of_largest = of_largest.max(SortedSet::growth(member));
    }
    let of_result = query.count.map_or(of_all, |count| of_all.min(count.saturating_mul(of_largest)));
    places.min(longest_list(query)) * BYTES_PER_PLACE + query.stores.map_or(0, |_| of_result)
}

fn reply(query: &Query, found: &[Found], out: &mut Output) {
    let details = query.details();
    out.array(found.len());
    for &((member, score), distance) in found {
        if details > 0 {
            out.array(1 + details);
        }
        out.bulk(member);
        if query.with_distance {
            reply_with_distance(distance / query.unit, out);
        }
        if query.with_score {
            out.integer(score as i64);
        }
        if query.with_point {
            reply_with_point(Point::of_score(score), out);
        }
    }
}
