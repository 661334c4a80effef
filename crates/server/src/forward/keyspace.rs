//! Commands on whole databases: every primary's keys but Tidewall's own, and this node's fresh source values.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use tidewall_resp::{Output, Protocol, Reply, parse_integer};
use tidewall_shield::internal::Route;
use tidewall_spec::Routing;
use tidewall_upstream::{PipelineMode, Target, encode_reply};

use super::plan::{LocalPart, Plan, array_of, check_not_own, for_every_primary, sum};
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::state::figures::{figures, reply_with_map};

/// A cursor is one server's cursor, times this, plus the server's number: that of a primary, or the last for
/// this node.
const MAX_SERVERS: u64 = 1024;
const THIS_NODE: u64 = MAX_SERVERS - 1;
/// In a cluster, a primary's cursor is first multiplied by this, and a digest of the primaries is added.
const DIGESTS: u64 = 4096;
const PRIMARIES_CHANGED: Fail = Fail::fixed(
    "ERR invalid cursor: the cluster's primaries have changed since it was given; begin again at 0",
);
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
    let redis = call.redis();
    let db = call.connection.db;
    move |key| {
        key.text().is_some_and(|key| !redis.owns(key) && server.shield.routes().source_of(db, key).is_none())
    }
}

pub(super) fn plan<'s>(call: &Call<'_, 's>) -> Result<Plan<'s>, Fail> {
    let is_visible = visibility(call);
    let protocol = call.connection.protocol;
    let with_script =
        |script| Plan::several(for_every_primary(call, &["eval", script, "0", &call.redis().prefix]));
    let plan = match call.command.routing {
        Routing::ScanKeys => return scan(call),
        Routing::SwapDatabases => return swap(call),
        Routing::CountKeys => with_script(COUNT).merged(sum),
        Routing::RandomKey => with_script(PICK).merged(move |local, responses| {
            let found =
                responses.iter().copied().filter(is_visible).chain(Some(local).filter(|key| !key.is_null()));
            fastrand::choice(found.collect::<Vec<_>>())
                .map_or(encode_reply(protocol, Output::null), |key| key.0.into())
        }),
        Routing::ListKeys => {
            Plan::several(for_every_primary(call, call.args)).merged(move |local, responses| {
                let shared = responses.iter().flat_map(|response| response.items()).filter(is_visible);
                array_of(&shared.chain(local.items()).collect::<Vec<_>>())
            })
        }
        _ => Plan::several(for_every_primary(call, call.args)),
    };
    Ok(plan.and(LocalPart::Whole))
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
    Ok(Plan::one(call.request(Target::Home, call.args)))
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
    let mut inner = cursor / MAX_SERVERS;
    let server = cursor % MAX_SERVERS;
    let digest = digest_of_primaries(call);
    if let Some(digest) = digest.filter(|_| cursor != 0 && server != THIS_NODE) {
        // A cursor means nothing to another server, which would skip keys.
        if inner % DIGESTS != digest {
            return Err(PRIMARIES_CHANGED);
        }
        inner /= DIGESTS;
    }
    let mut primaries = for_every_primary(call, &from(inner));
    let plan = match (primaries.len() as u64).saturating_sub(server) {
        0 => Plan::several(Vec::new()).and(LocalPart::Instead(from(inner))),
        // This node's keys begin in the same reply in which the last primary's end.
        1 => Plan::several(primaries.split_off(server as usize)).and(LocalPart::Instead(from(0))),
        _ => Plan::several(vec![primaries.swap_remove(server as usize)]),
    };
    let is_visible = visibility(call);
    Ok(plan.merged(move |local, responses| {
        let mut next = (0, server + 1);
        let mut keys = Vec::new();
        if let Some((cursor, found)) = responses.first().and_then(|&response| page(response)) {
            keys.extend(found.items().filter(is_visible));
            next = (cursor, server + u64::from(cursor == 0));
        }
        if let Some((cursor, found)) = page(local).filter(|_| next.0 == 0) {
            keys.extend(found.items());
            next = (cursor, if cursor == 0 { 0 } else { THIS_NODE });
        }
        if let Some(digest) = digest.filter(|_| next != (0, 0) && next.1 != THIS_NODE) {
            next.0 = next.0.wrapping_mul(DIGESTS).wrapping_add(digest);
        }
        encode_reply(Protocol::Resp2, |out| {
            out.array(2);
            out.bulk(next.0.wrapping_mul(MAX_SERVERS).wrapping_add(next.1).to_string());
            out.raw(&array_of(&keys));
        })
    }))
}

/// The same on every node that knows the same primaries.
fn digest_of_primaries(call: &Call) -> Option<u64> {
    let topology = call.redis().topology();
    let mut hasher = DefaultHasher::new();
    topology.addresses().for_each(|address| address.hash(&mut hasher));
    (call.redis().is_cluster && topology.is_known()).then(|| hasher.finish() % DIGESTS)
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
    let source = match call.route_table.route(call.connection.db, subject) {
        Some(Route::Origin(_)) => return Ok(None),
        route => route.map(|route| route.name().to_owned()),
    };
    check_not_own(call, subject)?;
    let request = call.request(Target::Slot(call.redis().slot_of(subject)), [b"pttl", subject]);
    Ok(Some(Plan::one(request).merged(move |_, responses| {
        let left = responses[0].integer().unwrap_or(-2);
        let figures = figures! {
            "source" => source,
            "state" => if left == -2 { "absent" } else { "fresh" },
            "expires_in_ms" => u64::try_from(left).ok(),
        };
        encode_reply(protocol, |out| reply_with_map(figures, out))
    })))
}

/// INFO is the node's own, but for its last section, which counts the shared keys too.
pub(super) fn info(call: &mut Call) -> Done {
    const TITLE: &str = "# Keyspace\r\n";
    let Some(local) = call.local_reply()? else { return Ok(()) };
    let text = String::from_utf8_lossy(Reply(&local).text().unwrap_or_default()).into_owned();
    let Some(start) = text.find(TITLE).map(|position| position + TITLE.len()) else {
        call.out.raw(&local);
        return Ok(());
    };
    let requests = for_every_primary(call, &["info", "keyspace"]);
    let protocol = call.connection.protocol;
    let pending_responses: Vec<_> =
        requests.into_iter().map(|request| call.upstream().send(request)).collect();
    call.defer_reply(PipelineMode::Pipelined, async move {
        let mut text = text;
        let mut databases = BTreeMap::new();
        add_counts(&mut databases, &text.split_off(start));
        let gather = async {
            for pending in pending_responses {
                add_counts(
                    &mut databases,
                    &String::from_utf8_lossy(Reply(&pending.await).text().unwrap_or_default()),
                );
            }
        };
        let _ = tokio::time::timeout(INFO_WAIT, gather).await;
        for (db, [keys, expires, ttls, hashes]) in databases {
            let average = ttls / expires.max(1);
            let _ =
                write!(text, "db{db}:keys={keys},expires={expires},avg_ttl={average},subexpiry={hashes}\r\n");
        }
        encode_reply(protocol, |out| out.verbatim(&text))
    });
    Ok(())
}

/// Adds each database's keys, its keys with a TTL, the sum of those TTLs, and its hashes with field TTLs.
fn add_counts(databases: &mut BTreeMap<usize, [u128; 4]>, section: &str) {
    for (db, fields) in section.lines().filter_map(|line| line.strip_prefix("db")?.split_once(':')) {
        let field = |name| fields.split(',').find_map(|field| field.strip_prefix(name)?.parse::<u64>().ok());
        let [keys, expires, ttl, hashes] =
            ["keys=", "expires=", "avg_ttl=", "subexpiry="].map(|name| field(name).map_or(0, u128::from));
        if let Ok(db) = db.parse() {
            let sums = databases.entry(db).or_default();
            *sums =
                [sums[0] + keys, sums[1] + expires, sums[2].saturating_add(expires * ttl), sums[3] + hashes];
        }
    }
}
