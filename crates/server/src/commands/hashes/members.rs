//! What the commands on hashes and on sets share.

use tidewall_resp::Output;
use tidewall_store::{Collection, Locked};

use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::state::events::Class;

/// Replies from the first key's collection, or from an empty one if it has none.
#[inline(always)]
pub(crate) fn reply_from<C: Collection>(
    call: &mut Call,
    locked: &mut Locked,
    reply: impl Fn(C::View<'_>, &mut Output) -> Done,
) -> Done {
    call.view::<C, _>(locked, 0, &reply)?.unwrap_or_else(|| reply(C::view_packed(&[]), call.out))
}

#[inline(always)]
pub(crate) fn bulk_or_null(out: &mut Output, text: Option<&[u8]>) {
    match text {
        Some(text) => out.bulk(text),
        None => out.null(),
    }
}

/// Takes members out of the first key's collection, and raises `event` if it did. `remove` says how many
/// it took, and so does this.
pub(crate) fn shrink<C: Collection>(
    call: &mut Call,
    locked: &mut Locked,
    (class, event): (Class, &str),
    remove: impl FnOnce(&mut C, &mut Output) -> usize,
) -> Result<usize, Fail> {
    let key = &call.keys[0];
    let (removed, is_empty) = locked.edit(key, 0, |collection: &mut C| {
        let removed = remove(collection, call.out);
        ((removed, collection.is_empty()), removed > 0)
    })?;
    if removed > 0 {
        call.notify(class, event, key);
        if is_empty {
            call.notify(Class::Generic, "del", key);
        }
    }
    Ok(removed)
}
