//! TW.DOCTOR.

use tidewall_spec::Routing::Local;
use tidewall_spec::{ADMIN, NODE_ONLY};

use crate::exec::call::Call;
use crate::exec::command::Handler::Plain;
use crate::exec::command::{Command, row};
use crate::exec::fail::Done;

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    row("tw.doctor", 1, ADMIN | NODE_ONLY, Plain(report), Local, "Says what is wrong and what to do about it, as JSON."),
];

fn report(call: &mut Call) -> Done {
    let doctor = &call.server.doctor;
    let now = call.server.shield.now();
    let report = serde_json::json!({ "now": now, "findings": doctor.findings(), "sizing": doctor.sizing() });
    call.out.bulk(report.to_string());
    Ok(())
}
