//! FUNCTION. Libraries get the [guard](guard) on their way into the shared Redis, and lose it on their way out.

use std::borrow::Cow;

use tidewall_rdb::{Payload, Writer};
use tidewall_resp::{Protocol, Reply};
use tidewall_spec::Libraries;
use tidewall_upstream::{Target, encode_reply};

use super::guard::{self, TWIN};
use super::plan::{Plan, array_of, first_failure_or_reply, for_every_primary};
use crate::exec::call::Call;

pub(super) fn plan<'s>(call: &Call<'_, 's>, subcommand: Libraries) -> Plan<'s> {
    let as_sent = || call.request(Target::Home, call.args);
    let most_bytes = call.server.clients_share();
    let code_at = call.args.len() - 1;
    match subcommand {
        Libraries::Load => store(call, code_at, |code| Some(guard::library(code))),
        // One that cannot be read here is left to Redis, and its libraries are guarded when they are first called.
        Libraries::Restore => store(call, 2, |payload| {
            with_each_library(payload, most_bytes, |code| guard::library(code).into())
        }),
        Libraries::Remove => Plan::several(for_every_primary(call, call.args)),
        Libraries::List => Plan::one(as_sent()).merged(|_, responses| {
            let libraries: Vec<_> = responses[0].items().map(as_loaded).collect();
            array_of(&libraries.iter().map(|library| Reply(library)).collect::<Vec<_>>())
        }),
        Libraries::Dump => Plan::one(as_sent()).merged(move |_, responses| {
            let payload = responses[0].text();
            let own = payload.and_then(|payload| with_each_library(payload, most_bytes, guard::unguarded));
            own.map_or_else(|| responses[0].0.into(), |payload| bulk(&payload))
        }),
        // A busy Redis refuses the listing.
        Libraries::Stats => Plan::several(vec![as_sent(), call.request(Target::Home, ["function", "list"])])
            .merged_with_errors(|mut responses| {
                without_twins(Reply(&responses[0]), Reply(&responses[1]))
                    .unwrap_or_else(|| responses.remove(0))
            }),
    }
}

/// `guarded` gives what takes the place of the argument at `position`.
fn store<'s>(
    call: &Call<'_, 's>,
    position: usize,
    guarded: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
) -> Plan<'s> {
    let guarded = call.route_table.has_sources().then(|| guarded(call.args[position])).flatten();
    let mut args = call.args.to_vec();
    args[position] = guarded.as_deref().unwrap_or(args[position]);
    Plan::several(for_every_primary(call, &args)).merged_with_errors(|responses| {
        guard::renamed(first_failure_or_reply(responses), TWIN.as_bytes(), b"")
    })
}

/// The payload with each library's code changed. Gives nothing if that changes none, or it cannot be read in `room`.
fn with_each_library(
    payload: &[u8],
    mut room: usize,
    change: impl Fn(&[u8]) -> Cow<'_, [u8]>,
) -> Option<Vec<u8>> {
    let mut payload = Payload::new(payload, room).ok()?;
    let mut writer = Writer::payload(Vec::new());
    let mut has_changed = false;
    while let Some(code) = payload.next_library().ok()? {
        let changed = change(&code);
        has_changed |= *changed != *code;
        room = room.checked_sub(changed.len())?;
        writer.library(&changed).ok()?;
    }
    writer.end_payload().ok().filter(|_| has_changed)
}

/// The functions of a library in a listing.
fn functions_of(library: Reply<'_>) -> impl Iterator<Item = Reply<'_>> {
    library.field("functions").into_iter().flat_map(Reply::items)
}

fn name_of(function: Reply<'_>) -> &[u8] {
    function.field("name").and_then(Reply::text).unwrap_or_default()
}

fn is_twin(function: Reply) -> bool {
    name_of(function).starts_with(TWIN.as_bytes())
}

/// The library in a listing that has this function, or the listing's error.
pub(super) fn library_of<'a>(function: &[u8], listing: Reply<'a>) -> Result<Option<Reply<'a>>, String> {
    if let Some(error) = listing.error() {
        return Err(String::from_utf8_lossy(error).into());
    }
    let is_it = |listed| name_of(listed).eq_ignore_ascii_case(function);
    Ok(listing.items().find(|&library| functions_of(library).any(is_it)))
}

/// The user's code of a library in a listing with code.
pub(super) fn code_of(library: Reply) -> Option<Vec<u8>> {
    Some(guard::unguarded(library.field("library_code")?.text()?).into())
}

/// A library of a listing, as its user loaded it.
fn as_loaded(library: Reply) -> Vec<u8> {
    let own: Vec<_> = functions_of(library).filter(|&function| !is_twin(function)).collect();
    let listed = replaced(library, library.field("functions"), &array_of(&own));
    let code = code_of(library).unwrap_or_default();
    replaced(Reply(&listed), Reply(&listed).field("library_code"), &bulk(&code))
}

fn without_twins(stats: Reply, listing: Reply) -> Option<Vec<u8>> {
    let count = stats.field("engines")?.field("LUA")?.field("functions_count")?;
    let twins = listing.items().flat_map(functions_of).filter(|&function| is_twin(function)).count();
    let own = usize::try_from(count.integer()?).ok()?.saturating_sub(twins);
    Some(replaced(stats, Some(count), &encode_reply(Protocol::Resp2, |out| out.integer(own))))
}

/// `whole`, with `new` in the place of a part that was taken from it.
fn replaced(whole: Reply, part: Option<Reply>, new: &[u8]) -> Vec<u8> {
    let Some(part) = part else { return whole.0.into() };
    let start = part.0.as_ptr().addr() - whole.0.as_ptr().addr();
    [&whole.0[..start], new, &whole.0[start + part.0.len()..]].concat()
}

fn bulk(bytes: &[u8]) -> Vec<u8> {
    encode_reply(Protocol::Resp2, |out| out.bulk(bytes))
}
