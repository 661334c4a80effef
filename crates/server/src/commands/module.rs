//! MODULE LIST, where clients look before they use BF.*.

use tidewall_resp::Output;
use tidewall_spec::ADMIN;
use tidewall_spec::Routing::Local;

use crate::exec::call::Call;
use crate::exec::command::Handler::{Parent, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::Done;

pub(super) const COMMANDS: &[Command] =
    &[row("module", -2, 0, Parent(SUBCOMMANDS, None), Local, "Reports on modules.")];

const SUBCOMMANDS: &[Command] =
    &[row("module|list", 2, ADMIN, Plain(list), Local, "Names the modules whose commands are built in.")];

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
