//! Nodes that share one Valkey: what they save the origin, and what they cost clients and Valkey.

mod costs;
mod hot_key;
mod reads;

use anyhow::Result;

use self::hot_key::HotOrigin;
use super::Measure;
use super::source_hit::table_of_items;
use crate::lab::Lab;
use crate::server::Server;
use crate::verdict::Verdict;

pub const MEASURE: Measure = Measure {
    name: "fleet",
    about: "1, 3 and 10 nodes over one Valkey: a hot key's expiry, a hit, a forwarded GET and the costs a node",
    is_pinned: true,
    run,
};

const SIZES: [usize; 3] = [1, 3, 10];
/// The keys that hits are measured on. The rows after them are left for misses.
const RESIDENT: u64 = 100_000;

struct Fleet {
    nodes: Vec<Server>,
    valkey: Server,
}

impl Fleet {
    fn start(lab: &Lab, sources: &str, size: usize) -> Result<Self> {
        let valkey = lab.valkey()?;
        let config = format!("{sources}\n[shared]\nurl = 'redis://{}'\n", valkey.address);
        let nodes: Vec<_> = (0..size).map(|_| lab.tidewall(&config)).collect::<Result<_>>()?;
        nodes.iter().try_for_each(Server::wait_until_ready)?;
        Ok(Self { nodes, valkey })
    }
}

fn run(lab: &Lab) -> Result<Vec<Verdict>> {
    let folder = tempfile::tempdir()?;
    let origin = HotOrigin::start();
    let sources =
        table_of_items(&folder.path().join("items.db"), RESIDENT + costs::OPERATIONS)? + &origin.config();
    let lone = lab.tidewall(&sources)?;

    let mut verdicts = Vec::new();
    let mut table = costs::Table::default();
    for size in SIZES {
        println!("A fleet of {size}:");
        let fleet = Fleet::start(lab, &sources, size)?;
        table.measure(&fleet)?;
        verdicts.extend(hot_key::measure(&fleet, &origin)?);
        verdicts.extend(reads::local_hit(&fleet, &lone)?);
        reads::forwarded(&fleet)?;
        println!();
    }
    table.print();
    Ok(verdicts)
}
