//! Commands on whole databases: every primary's keys but Tidewall's own, and this node's fresh source values.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use tidewall_resp::{Output, Protocol, Reply, parse_integer};
use tidewall_shield::Route;
use tidewall_spec::Routing;

use super::errand::{Target, encoded};
use super::plan::{Here, Plan, array_of, check_not_own, everywhere, sum};
use super::relay::Pace;
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::state::figures::{figures, reply_with_map};

/// A cursor is that of one place, times this, plus the place: a primary's number, or the last for this node.
const PLACES: u64 = 1024;
const THIS_NODE: u64 = PLACES - 1;
/// INFO must go on answering when the tier does not.
const INFO_WAIT: Duration = Duration::from_secs(1);

/// Leaving Tidewall's keys out takes a pass over all, which must not hold up a large database.
const COUNT: &str = "local count = redis.call('dbsize')
if count > 50000 then return count end
local own = redis.pcall('keys', ARGV[1] .. '*')
return count - #own";

const PICK: &str = "for _ = 1, 200 do
  local key = redis.call('randomkey')
  if not key or key:sub(1, #ARGV[1]) ~= ARGV[1] then return key end
end
for _, key in ipairs(redis.call('scan', 0, 'count', 10000)[2]) do
  if key:sub(1, #ARGV[1]) ~= ARGV[1] then return key end
end
return false";

/// Whether a key in the shared Redis is one that clients can reach there.
fn visibility<'s>(call: &Call<'_, 's>) -> impl Fn(&Reply) -> bool + Send + use<'s> {
    let server = call.server;
    let fleet = call.fleet();
    let db = call.connection.db;
    move |key| {
        key.text().is_some_and(|key| {
            !fleet.owns(key) && server.shield.route(db, key).and_then(Route::source).is_none()
        })
    }
}

pub(super) fn plan<'s>(call: &Call<'_, 's>) -> Result<Plan<'s>, Fail> {
    let is_visible = visibility(call);
    let protocol = call.connection.protocol;
    let with_script = |script| Plan::several(everywhere(call, &["eval", script, "0", &call.fleet().prefix]));
    let plan = match call.command.routing {
        Routing::ScanKeys => return scan(call),
        Routing::SwapDatabases => return swap(call),
        Routing::CountKeys => with_script(COUNT).merged(sum),
        Routing::RandomKey => with_script(PICK).merged(move |local, answers| {
            let found =
                answers.iter().copied().filter(is_visible).chain(Some(local).filter(|key| !key.is_null()));
            fastrand::choice(found.collect::<Vec<_>>())
                .map_or(encoded(protocol, Output::null), |key| key.0.into())
        }),
        Routing::ListKeys => Plan::several(everywhere(call, call.args)).merged(move |local, answers| {
            let shared = answers.iter().flat_map(|answer| answer.items()).filter(is_visible);
            array_of(&shared.chain(local.items()).collect::<Vec<_>>())
        }),
        _ => Plan::several(everywhere(call, call.args)),
    };
    Ok(plan.and(Here::Whole))
}

fn swap<'s>(call: &Call<'_, 's>) -> Result<Plan<'s>, Fail> {
    let store = call.server.shield.store();
    let databases = call.server.settings().databases;
    let numbers = call.args[1..].iter().filter_map(|db| usize::try_from(parse_integer(db)?).ok());
    if numbers.filter(|&db| db < databases).any(|db| db == 0 || store.spaces_of(db).len() > 1) {
        return Err(Fail::fixed(
            "ERR a database that has sources cannot be swapped, and nor can database 0 of the shared Redis",
        ));
    }
    Ok(Plan::one(call.errand(Target::Home, call.args)))
}

fn cursor_of(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

fn scan<'s>(call: &Call<'_, 's>) -> Result<Plan<'s>, Fail> {
    let cursor = cursor_of(call.args[1]).ok_or(Fail::fixed("ERR invalid cursor"))?;
    let from = |cursor: u64| {
        let mut args: Vec<_> = call.args.iter().map(|argument| argument.to_vec()).collect();
        args[1] = cursor.to_string().into();
        args
    };
    let inner = cursor / PLACES;
    let place = cursor % PLACES;
    let mut primaries = everywhere(call, &from(inner));
    let plan = match (primaries.len() as u64).saturating_sub(place) {
        0 => Plan::several(Vec::new()).and(Here::Instead(from(inner))),
        // This node's keys begin in the same reply in which the last primary's end.
        1 => Plan::several(primaries.split_off(place as usize)).and(Here::Instead(from(0))),
        _ => Plan::several(vec![primaries.swap_remove(place as usize)]),
    };
    let is_visible = visibility(call);
    Ok(plan.merged(move |local, answers| {
        let mut next = (0, place + 1);
        let mut keys = Vec::new();
        if let Some((cursor, found)) = answers.first().and_then(|&answer| page(answer)) {
            keys.extend(found.items().filter(is_visible));
            next = (cursor, place + u64::from(cursor == 0));
        }
        if let Some((cursor, found)) = page(local).filter(|_| next.0 == 0) {
            keys.extend(found.items());
            next = (cursor, if cursor == 0 { 0 } else { THIS_NODE });
        }
        encoded(Protocol::Resp2, |out| {
            out.array(2);
            out.bulk(next.0.wrapping_mul(PLACES).wrapping_add(next.1).to_string());
            out.raw(&array_of(&keys));
        })
    }))
}

/// The cursor and the keys of a reply to SCAN.
fn page(reply: Reply) -> Option<(u64, Reply)> {
    let mut parts = reply.items();
    Some((cursor_of(parts.next()?.text()?)?, parts.next()?))
}

/// For TW.EXPLAIN and TW.INVALIDATE.
pub(super) fn plan_for_source<'s>(call: &Call<'_, 's>) -> Result<Option<Plan<'s>>, Fail> {
    let shield = &call.server.shield;
    let subject = call.args[1];
    let protocol = call.connection.protocol;
    if call.command.routing == Routing::Invalidate {
        if shield.lease_sources().iter().any(|source| source.name().as_bytes() == subject) {
            return Err(Fail::fixed(
                "ERR the values of a source with a lease are in the shared Redis; find them with SCAN, and DEL them",
            ));
        }
        return Ok(None);
    }
    let source = match shield.route(call.connection.db, subject) {
        Some(Route::Origin(_)) => return Ok(None),
        route => route.map(|route| route.name().to_owned()),
    };
    check_not_own(call, subject)?;
    let errand = call.errand(Target::Slot(call.fleet().slot_of(subject)), [b"pttl", subject]);
    Ok(Some(Plan::one(errand).merged(move |_, answers| {
        let left = answers[0].integer().unwrap_or(-2);
        let figures = figures! {
            "source" => source,
            "state" => if left == -2 { "absent" } else { "fresh" },
            "expires_in_ms" => u64::try_from(left).ok(),
        };
        encoded(protocol, |out| reply_with_map(figures, out))
    })))
}

/// INFO is the node's own, but for its last section, which counts the shared keys too.
pub(super) fn info(call: &mut Call) -> Done {
    const TITLE: &str = "# Keyspace\r\n";
    let Some(local) = call.reply_here()? else { return Ok(()) };
    let text = String::from_utf8_lossy(Reply(&local).text().unwrap_or_default()).into_owned();
    let Some(start) = text.find(TITLE).map(|at| at + TITLE.len()) else {
        call.out.raw(&local);
        return Ok(());
    };
    let errands = everywhere(call, &["info", "keyspace"]);
    let protocol = call.connection.protocol;
    let tickets: Vec<_> = errands.into_iter().map(|errand| call.relay().courier().send(errand)).collect();
    call.owe(Pace::Pipelined, async move {
        let mut text = text;
        let mut databases = BTreeMap::new();
        add_counts(&mut databases, &text.split_off(start));
        let gather = async {
            for ticket in tickets {
                add_counts(
                    &mut databases,
                    &String::from_utf8_lossy(Reply(&ticket.await).text().unwrap_or_default()),
                );
            }
        };
        let _ = tokio::time::timeout(INFO_WAIT, gather).await;
        for (db, [keys, expires, ttls]) in databases {
            let _ =
                write!(text, "db{db}:keys={keys},expires={expires},avg_ttl={}\r\n", ttls / expires.max(1));
        }
        encoded(protocol, |out| out.verbatim(&text))
    });
    Ok(())
}

/// Adds each database's keys, its keys with a TTL, and the sum of those.
fn add_counts(databases: &mut BTreeMap<usize, [u128; 3]>, section: &str) {
    for (db, fields) in section.lines().filter_map(|line| line.strip_prefix("db")?.split_once(':')) {
        let field = |name| fields.split(',').find_map(|field| field.strip_prefix(name)?.parse::<u64>().ok());
        let [keys, expires, ttl] =
            ["keys=", "expires=", "avg_ttl="].map(|name| field(name).map_or(0, u128::from));
        if let Ok(db) = db.parse() {
            let sums = databases.entry(db).or_default();
            *sums = [sums[0] + keys, sums[1] + expires, sums[2].saturating_add(expires * ttl)];
        }
    }
}
