//! Every command's spec, for code that must know all commands and none of their handlers.

use std::collections::HashMap;

use crate::Spec;

/// Redis's commands that a configuration may name though a lone node may lack them, so that Redis's files load.
const NOT_OFFERED: &str = "asking bgrewriteaof cluster debug failover fcall fcall_ro geoadd geodist geohash \
    geopos georadius georadius_ro georadiusbymember georadiusbymember_ro geosearch geosearchstore hexpire \
    hexpireat hexpiretime hgetdel hgetex hpersist hpexpire hpexpireat hpexpiretime hpttl hsetex httl lolwut \
    migrate pfdebug pfselftest psync readonly readwrite replconf replicaof restore-asking role slaveof sync \
    wait waitaof xack xadd xautoclaim xclaim xdel xgroup xinfo xlen xpending xrange xread xreadgroup xrevrange \
    xsetid xtrim client|no-evict client|no-touch client|pause client|reply client|unpause \
    command|getkeysandflags config|rewrite function|delete function|dump function|kill function|load \
    function|restore function|stats latency|graph latency|histogram memory|doctor memory|malloc-stats \
    memory|purge module|load module|loadex module|unload script|debug script|kill";

pub struct Catalogue {
    specs: Vec<&'static Spec>,
    by_name: HashMap<&'static str, &'static Spec>,
}

impl Catalogue {
    /// Takes the specs in the order of their indexes.
    pub fn new(specs: Vec<&'static Spec>) -> Self {
        assert!(specs.iter().map(|spec| spec.index).eq(0..specs.len()), "indexes are dense");
        let by_name: HashMap<_, _> = specs.iter().map(|&spec| (spec.name, spec)).collect();
        assert_eq!(by_name.len(), specs.len(), "no two commands have one name");
        Self { specs, by_name }
    }

    /// Every command and subcommand, by [index](Spec::index).
    pub fn all(&self) -> &[&'static Spec] {
        &self.specs
    }

    /// Takes a name in lower case, such as `get` or `client|list`. `rename-command` does not affect it.
    pub fn find(&self, name: &str) -> Option<&'static Spec> {
        self.by_name.get(name).copied()
    }
}

/// Whether Redis has this command, or the parent of this subcommand, and a lone node may not.
pub fn is_not_offered(name: &str) -> bool {
    let parent = name.split_once('|').map_or(name, |(parent, _)| parent);
    NOT_OFFERED.split(' ').any(|absent| absent == name || absent == parent)
}
