//! TW.DOCTOR.

use crate::exec::call::Call;
use crate::exec::fail::Done;
use crate::table::Handler::Plain;
use crate::table::{ADMIN, Command, row};

pub(super) const COMMANDS: &[Command] =
    &[row("tw.doctor", 1, ADMIN, Plain(report), "Says what is wrong and what to do about it, as JSON.")];

fn report(call: &mut Call) -> Done {
    let report =
        serde_json::json!({ "now": call.server.shield.now(), "findings": call.server.doctor.findings() });
    call.out.bulk(report.to_string());
    Ok(())
}
