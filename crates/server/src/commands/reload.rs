//! TW.RELOAD, which asks whoever started the server to read its file again.

use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, BARRIER, NO_MULTI, NO_SCRIPT, NODE_ONLY};

use crate::exec::call::Call;
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::fail::Done;
use crate::exec::wait::{Resume, Wait};
use crate::state::reloads::FileJob;

#[rustfmt::skip]
pub(crate) const COMMANDS: &[Command] = &[
    row("tw.reload", 1, ADMIN | BARRIER | NO_MULTI | NO_SCRIPT | NODE_ONLY, Plain(reload), Local, "Reads the configuration file again."),
];

fn reload(_: &mut Call) -> Done {
    carry_out(FileJob::Reload, "nothing was changed")
}

/// Waits for the job. If it fails, the error begins with `failure`.
pub(super) fn carry_out(job: FileJob, failure: &'static str) -> Done {
    let wait = Wait::until(move |server, _| {
        Box::pin(async move {
            match server.reloads.request(job).await {
                Ok(()) => Resume::ok(),
                Err(why) => Resume::error(&format!("ERR {failure}: {}", why.replace('\n', " | "))),
            }
        })
    });
    Err(wait.into())
}
