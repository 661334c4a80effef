//! The commands of cluster mode. They fail as on a lone Redis, which is how clients learn that it is one.

use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, Category, FAST, Flags, HELPS, NO_SCRIPT};

use crate::exec::call::Call;
use crate::exec::command::Handler::{Parent, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail};

const SUMMARY: &str = "Fails, as cluster mode is not offered.";

const fn disabled(name: &'static str, arity: i8, flags: Flags) -> Command {
    row(name, arity, flags, Plain(refuse), Local, SUMMARY)
}

pub(super) const COMMANDS: &[Command] = &[
    row("cluster", -2, 0, Parent(SUBCOMMANDS, None), Local, SUMMARY),
    disabled("asking", 1, FAST).also_in(&[Category::Connection]),
    disabled("readonly", 1, FAST).also_in(&[Category::Connection]),
    disabled("readwrite", 1, FAST).also_in(&[Category::Connection]),
];

const SUBCOMMANDS: &[Command] = &[
    disabled("cluster|addslots", -3, ADMIN),
    disabled("cluster|addslotsrange", -4, ADMIN),
    disabled("cluster|bumpepoch", 2, ADMIN),
    disabled("cluster|count-failure-reports", 3, ADMIN),
    disabled("cluster|countkeysinslot", 3, 0),
    disabled("cluster|delslots", -3, ADMIN),
    disabled("cluster|delslotsrange", -4, ADMIN),
    disabled("cluster|failover", -2, ADMIN),
    disabled("cluster|flushslots", 2, ADMIN),
    disabled("cluster|forget", 3, ADMIN),
    disabled("cluster|getkeysinslot", 4, 0),
    disabled("cluster|help", 2, HELPS),
    disabled("cluster|info", 2, 0),
    disabled("cluster|keyslot", 3, 0),
    disabled("cluster|links", 2, 0),
    disabled("cluster|meet", -4, ADMIN),
    disabled("cluster|myid", 2, 0),
    disabled("cluster|myshardid", 2, 0),
    disabled("cluster|nodes", 2, 0),
    disabled("cluster|replicas", 3, ADMIN),
    disabled("cluster|replicate", 3, ADMIN),
    disabled("cluster|reset", -2, ADMIN | NO_SCRIPT),
    disabled("cluster|saveconfig", 2, ADMIN),
    disabled("cluster|set-config-epoch", 3, ADMIN),
    disabled("cluster|setslot", -4, ADMIN),
    disabled("cluster|shards", 2, 0),
    disabled("cluster|slaves", 3, ADMIN),
    disabled("cluster|slots", 2, 0),
];

fn refuse(_: &mut Call) -> Done {
    Err(Fail::fixed("ERR This instance has cluster support disabled"))
}
