//! SCRIPT. A loaded script may be run by any primary or, on source keys, by any node.
//!
//! Redis never gives a script's text back. So it is also sent to the other nodes, and kept in a hash for later ones.

use tidewall_resp::Reply;
use tidewall_spec::Routing;

use super::errand::{Errand, Target};
use super::plan::{Here, Plan, array_of, everywhere};
use super::relay::Pace;
use super::survey::{CHANNEL, SCRIPT_LOADED, SCRIPTS_FLUSHED};
use crate::exec::call::Call;
use crate::exec::fail::Done;
use crate::exec::wait::{Resume, Wait};
use crate::state::scripts::Sha;
use crate::state::server::Server;

/// Under the prefix, in database 0: each script's text by its SHA-1.
const TEXTS: &str = "scripts:1";

/// A script that this node cannot compile is NOSCRIPT here, and EVAL then says why.
pub(super) fn keep(server: &Server, source: &[u8]) {
    let _ = server.scripts.add(server, source);
}

fn on_texts(call: &Call, verb: &str, rest: &[&[u8]]) -> Errand {
    let texts = call.fleet().own_name(TEXTS);
    let args = [&[verb.as_bytes(), &texts], rest].concat();
    let mut errand = call.errand(Target::Slot(call.fleet().slot_of(&texts)), args);
    errand.manner.db = 0;
    errand
}

pub(super) fn plan<'s>(call: &Call<'_, 's>) -> Plan<'s> {
    let server = call.server;
    let channel = call.fleet().own_name(CHANNEL);
    let tell = |message: &[u8]| call.errand(Target::Home, [b"publish", &channel[..], message]);
    let mut plan = Plan::several(everywhere(call, call.args));
    match (call.command.routing, call.args) {
        (Routing::LoadScript, &[_, _, source]) => {
            plan.errands.push(on_texts(call, "hset", &[Sha::of(source).as_ref(), source]));
            plan.errands.push(tell(&[&[SCRIPT_LOADED], source].concat()));
            let source = source.to_vec();
            // The next command may run it here.
            Plan { pace: Pace::Alone, ..plan }.merged(move |_, answers| {
                keep(server, &source);
                answers[0].0.into()
            })
        }
        (Routing::FlushScripts, _) => {
            plan.errands.extend([on_texts(call, "del", &[]), tell(&[SCRIPTS_FLUSHED])]);
            // A mistyped option must flush nothing, and the handler finds it first.
            Plan { pace: Pace::Alone, ..plan }.and(Here::Whole)
        }
        (Routing::FindScripts, _) => plan.merged(|_, answers| {
            let mut least: Vec<_> = answers[0].items().collect();
            for answer in &answers[1..] {
                let lacked = least.iter_mut().zip(answer.items()).filter(|(_, has)| has.integer() == Some(0));
                lacked.for_each(|(least, has)| *least = has);
            }
            array_of(&least)
        }),
        _ => plan,
    }
}

/// Fetches the script of an EVALSHA that is to run on this node, if that lacks it.
pub(super) fn seek(call: &mut Call) -> Done {
    if call.command.routing != Routing::CachedScript || std::mem::take(&mut call.relay().has_sought_script) {
        return Ok(());
    }
    let server = call.server;
    let Some(sha) = Sha::parse(call.args[1]).filter(|sha| server.scripts.get(sha).is_none()) else {
        return Ok(());
    };
    call.take_turn(true)?;
    let errand = on_texts(call, "hget", &[sha.as_ref()]);
    call.relay().has_sought_script = true;
    let wait = Wait::until(move |server, connection| {
        let ticket = connection.relay.as_mut().expect("the node is in a fleet").courier().send(errand);
        Box::pin(async move {
            if let Some(source) = Reply(&ticket.await).text() {
                keep(server, source);
            }
            Resume::Again
        })
    });
    Err(wait.into())
}
