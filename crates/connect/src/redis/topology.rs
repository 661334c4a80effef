//! Finding the primary of each slot.

use std::collections::HashMap;
use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Value, from_redis_value_ref};
use tokio::time::timeout;

use super::Address;
use super::pool::Pool;
use super::url::Kind;

pub const SLOTS: u16 = 16384;
/// How long a slow server is waited for, before another is asked or another's answer is used.
const HEDGE_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotRange {
    pub slots: RangeInclusive<u16>,
    pub primary: Address,
}

/// The cluster slot of a key, which is that of its `{tag}` if it has one.
pub fn slot_of(key: &[u8]) -> u16 {
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        rest.iter().position(|&byte| byte == b'}').filter(|&len| len > 0).map(|len| &rest[..len])
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % SLOTS
}

pub(super) async fn locate(pool: &Pool) -> io::Result<Vec<SlotRange>> {
    let url = &pool.deployment.url;
    let primary = match &url.kind {
        Kind::Standalone => url.hosts[0].clone(),
        Kind::Sentinel { name } => ask_sentinels(pool, name).await?,
        Kind::Cluster => return ask_cluster(pool).await,
    };
    Ok(vec![SlotRange { slots: 0..=SLOTS - 1, primary }])
}

/// A sentinel that was cut off still names the old primary, so all are asked and the newest epoch wins.
async fn ask_sentinels(pool: &Pool, name: &str) -> io::Result<Address> {
    let sentinels = &pool.deployment.url.hosts;
    let mut asking: FuturesUnordered<_> =
        sentinels.iter().map(|sentinel| ask_sentinel(pool, sentinel, name)).collect();
    let mut newest = loop {
        match asking.next().await.expect("a URL has a host") {
            Err(_) if !asking.is_empty() => {}
            answer => break answer?,
        }
    };
    while let Ok(Some(answer)) = timeout(HEDGE_DELAY, asking.next()).await {
        newest = answer.into_iter().fold(newest, Ord::max);
    }
    Ok(newest.1)
}

async fn ask_sentinel(pool: &Pool, sentinel: &Address, name: &str) -> io::Result<(u64, Address)> {
    let mut questions = redis::pipe();
    questions.cmd("SENTINEL").arg("MASTER").arg(name);
    // During a failover, only this one names the promoted replica.
    questions.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(name);
    let (state, (host, port)): (HashMap<String, String>, (String, u16)) =
        pool.ask(sentinel, &questions).await?;
    let epoch = state.get("config-epoch").and_then(|epoch| epoch.parse().ok());
    Ok((epoch.unwrap_or(0), sentinel.peer(&host, port)))
}

/// Asks one node, and one more whenever those asked so far have failed or are slow.
async fn ask_cluster(pool: &Pool) -> io::Result<Vec<SlotRange>> {
    let mut nodes = pool.deployment.members.lock().clone();
    let seeds: Vec<_> =
        pool.deployment.url.hosts.iter().filter(|seed| !nodes.contains(seed)).cloned().collect();
    nodes.extend(seeds);
    let mut unasked = nodes.iter();
    let mut asking = FuturesUnordered::new();
    loop {
        asking.extend(unasked.next().map(|node| ask_member(pool, node)));
        match timeout(HEDGE_DELAY, asking.next()).await {
            Ok(Some(Err(error))) if asking.is_empty() && unasked.len() == 0 => return Err(error),
            Ok(Some(Ok(ranges))) => return Ok(ranges),
            _ => {}
        }
    }
}

/// Asks one node of a cluster, which is then asked first next time.
pub(super) async fn ask_member(pool: &Pool, node: &Address) -> io::Result<Vec<SlotRange>> {
    let mut questions = redis::pipe();
    questions.cmd("CLUSTER").arg("INFO").cmd("CLUSTER").arg("SLOTS");
    let (info, rows): (String, Vec<Value>) = pool.ask(node, &questions).await?;
    // On the small side of a partition its map may be out of date.
    if !is_in_majority(&info) {
        return Err(node.error("the cluster is down"));
    }
    let mut ranges = Vec::new();
    let mut members = vec![node.clone()];
    for row in &rows {
        let (slots, servers) =
            read_row(node, row).ok_or_else(|| node.error("its map of slots is malformed"))?;
        ranges.push(SlotRange { slots, primary: servers[0].clone() });
        for server in servers {
            if !members.contains(&server) {
                members.push(server);
            }
        }
    }
    if ranges.is_empty() {
        return Err(node.error("the cluster serves no slot"));
    }
    ranges.sort_by_key(|range| *range.slots.start());
    *pool.deployment.members.lock() = members;
    Ok(ranges)
}

/// Whether the node with this CLUSTER INFO takes commands on keys.
pub(super) fn is_serving(info: &str) -> bool {
    info.contains("cluster_state:ok")
}

/// Whether it is with most of the cluster. By default that refuses keys too while any primary has failed, but it has
/// then agreed on the failure, which the small side of a partition cannot.
pub(super) fn is_in_majority(info: &str) -> bool {
    let is_zero = |field: &str| info.lines().any(|line| line.strip_prefix(field) == Some(":0"));
    is_serving(info) || is_zero("cluster_slots_pfail") && !is_zero("cluster_slots_fail")
}

/// A range of slots with its primary, and then its replicas.
fn read_row(node: &Address, row: &Value) -> Option<(RangeInclusive<u16>, Vec<Address>)> {
    let number = |value: &Value| from_redis_value_ref::<u16>(value).ok();
    let read_server = |server: &Value| {
        let [host, port, ..] = server.as_sequence()? else { return None };
        let host: Option<String> = from_redis_value_ref(host).ok()?;
        Some(node.peer(&host.unwrap_or_default(), number(port)?))
    };
    let [first, last, servers @ ..] = row.as_sequence()? else { return None };
    let slots = number(first)?..=number(last).filter(|&last| last < SLOTS && !servers.is_empty())?;
    Some((slots, servers.iter().map(read_server).collect::<Option<_>>()?))
}
