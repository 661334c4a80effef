//! MODULE. Clients look at its list before they use BF.*.

use tidewall_resp::Output;
use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, NO_SCRIPT};

use crate::exec::call::Call;
use crate::exec::command::Handler::{NotOffered, Parent, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::Done;
use crate::state::figures::{Figures, figures};

pub(super) const COMMANDS: &[Command] =
    &[row("module", -2, 0, Parent(SUBCOMMANDS, None), Local, "Reports on modules.")];

const NO_MODULES: &str = "the Bloom filter is built in, and there are no other modules";

#[rustfmt::skip]
const SUBCOMMANDS: &[Command] = &[
    row("module|list", 2, ADMIN | NO_SCRIPT, Plain(list), Local, "Names the modules whose commands are built in."),
    row("module|load", -3, ADMIN | NO_SCRIPT, NotOffered(NO_MODULES), Local, "Is not offered."),
    row("module|loadex", -3, ADMIN | NO_SCRIPT, NotOffered(NO_MODULES), Local, "Is not offered."),
    row("module|unload", 3, ADMIN | NO_SCRIPT, NotOffered(NO_MODULES), Local, "Is not offered."),
];

/// RedisBloom 2.8.0, the release that goes with Redis 7.4.
const BLOOM_VERSION: u32 = 20_800;

fn list(call: &mut Call) -> Done {
    reply_with_modules(call.out);
    Ok(())
}

pub(super) fn reply_with_modules(out: &mut Output) {
    out.array(1);
    out.map(4);
    for text in ["name", "bf", "ver"] {
        out.bulk(text);
    }
    out.integer(BLOOM_VERSION);
    for text in ["path", "", "args"] {
        out.bulk(text);
    }
    out.array(0);
}

/// For INFO modules.
pub(super) fn info() -> Figures {
    figures! {
        "name" => "bf",
        "ver" => u64::from(BLOOM_VERSION),
        "api" => 1_u64,
        "filters" => 0_u64,
        "usedby" => "[]",
        "using" => "[]",
        "options" => "[]",
    }
}
