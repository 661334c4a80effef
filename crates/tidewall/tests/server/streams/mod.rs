//! Streams and their consumer groups.

mod differential;
mod workers;

use tidewall_testkit::Reply;

/// Fields of XINFO that depend on the server's insides or the clock, or that came after Redis 7.4.
#[rustfmt::skip]
const UNSTEADY: &[&str] = &[
    "radix-tree-nodes", "idle", "idmp-duration", "idmp-maxsize", "pids-tracked", "iids-tracked", "iids-added",
    "iids-duplicates", "nacked-count",
];
const A_TIME: i64 = 1_000_000_000_000;

/// A reply to XINFO or XPENDING, without what two servers that agree may differ in.
pub fn steady(reply: &Reply) -> Reply {
    let field = |name: &Reply, value: &Reply| {
        let is = |known: &str| *name == Reply::bulk(known);
        let value = if is("inactive") { Reply::Int(value.int().min(0)) } else { steady(value) };
        (!UNSTEADY.iter().any(|known| is(known))).then(|| (steady(name), value))
    };
    match reply {
        Reply::Int(A_TIME..) => Reply::Int(A_TIME),
        Reply::Map(pairs) => {
            Reply::Map(pairs.iter().filter_map(|(name, value)| field(name, value)).collect())
        }
        Reply::Array(items) => Reply::Array(match &items[..] {
            [id @ Reply::Bulk(_), consumer @ Reply::Bulk(_), Reply::Int(_), deliveries @ Reply::Int(_)] => {
                vec![id.clone(), consumer.clone(), deliveries.clone()]
            }
            [first, ..] if ["length", "name"].map(Reply::bulk).contains(first) => items
                .chunks(2)
                .filter_map(|pair| field(&pair[0], &pair[1]))
                .flat_map(<[Reply; 2]>::from)
                .collect(),
            _ => items.iter().map(steady).collect(),
        }),
        other => other.clone(),
    }
}
