//! What the commands on hashes, lists, sets and sorted sets share.

pub(super) mod sample;
pub(super) mod scan;

use tidewall_resp::Output;
use tidewall_store::{Collection, Locked};

use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::state::events::Class;

/// Replies from the first key's collection, or from an empty one if it has none.
#[inline]
pub(crate) fn reply_from<C: Collection>(
    call: &mut Call,
    locked: &mut Locked,
    reply: impl Fn(C::View<'_>, &mut Output) -> Done,
) -> Done {
    call.view::<C, _>(locked, 0, &reply)?.unwrap_or_else(|| reply(C::view_packed(&[]), call.out))
}

#[inline]
pub(crate) fn bulk_or_null(out: &mut Output, text: Option<&[u8]>) {
    match text {
        Some(text) => out.bulk(text),
        None => out.null(),
    }
}

/// Takes members out of the first key's collection, and raises `event` if it did. Gives the number that
/// `remove` says it took.
pub(crate) fn shrink<C: Collection>(
    call: &mut Call,
    locked: &mut Locked,
    class: Class,
    event: &str,
    remove: impl FnOnce(&mut C, &mut Output) -> usize,
) -> Result<usize, Fail> {
    let key = &call.keys[0];
    let (removed, is_empty) = locked.edit(key, 0, |collection: &mut C| {
        let removed = remove(collection, call.out);
        ((removed, collection.is_empty()), removed > 0)
    })?;
    if removed > 0 {
        notify_shrunk(call, class, event, 0, is_empty);
    }
    Ok(removed)
}

/// Raises `event` for a key that lost members, and `del` if they were its last.
pub(crate) fn notify_shrunk(call: &Call, class: Class, event: &str, key_index: usize, is_empty: bool) {
    let key = &call.keys[key_index];
    call.notify(class, event, key);
    if is_empty {
        call.notify(Class::Generic, "del", key);
    }
}
