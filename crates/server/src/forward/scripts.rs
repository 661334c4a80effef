//! SCRIPT. A loaded script may be run by any primary or, on source keys, by any node.
//!
//! Redis never gives a script's text back. So it is also sent to the other nodes, and kept in a hash for later ones.
//! That hash is only a cache: without it a later node answers NOSCRIPT, and clients then load the script again.

use tidewall_resp::Reply;
use tidewall_spec::{PRELOADS, Routing};
use tidewall_upstream::{PipelineMode, Target, UpstreamRequest};

use super::Order;
use super::messages::{SCRIPT_LOADED, SCRIPTS_FLUSHED};
use super::plan::{LocalPart, Plan, array_of, for_every_primary, is_all_local};
use crate::exec::call::Call;
use crate::exec::fail::Done;
use crate::exec::wait::{Answer, Resume, Wait};
use crate::state::scripts::Sha;
use crate::state::server::Server;

/// Under the prefix, in database 0: each script's text by its SHA-1.
const SCRIPTS_KEY: &str = "scripts:1";
/// The hash lasts this long after the last SCRIPT LOAD.
const LIFE_SECONDS: &[u8] = b"86400";
/// The hash starts anew at this size, since an application that makes up scripts would otherwise keep it growing.
const MOST_SCRIPTS: &[u8] = b"1000";
const MOST_TEXTLESS: usize = 1000;
/// A full Redis refuses HSET, and the script is then not kept.
const KEEP: &[u8] = b"if redis.call('hlen', KEYS[1]) >= tonumber(ARGV[4]) then redis.call('del', KEYS[1]) end
redis.pcall('hset', KEYS[1], ARGV[1], ARGV[2])
return redis.call('expire', KEYS[1], ARGV[3])";

/// A script that this node cannot compile is NOSCRIPT here, and EVAL then says why.
pub(super) fn add_to_cache(server: &Server, source: &[u8]) {
    if let (Ok(script), Some(fleet)) = (server.scripts.add(server, source), server.fleet.get()) {
        fleet.textless.lock().remove(&script.sha);
    }
}

/// The command is `head`, the hash's name, and `rest`.
fn scripts_request(call: &Call, head: &[&[u8]], rest: &[&[u8]]) -> UpstreamRequest {
    let key = call.redis().own_name(SCRIPTS_KEY);
    let args = [head, &[&key[..]], rest].concat();
    let mut request = call.request(Target::Slot(call.redis().slot_of(&key)), args);
    request.state.db = 0;
    request
}

pub(super) fn plan<'s>(call: &Call<'_, 's>) -> Plan<'s> {
    let server = call.server;
    let channel = call.redis().channel();
    let publish = |message: &[u8]| call.request(Target::Home, [b"publish", &channel[..], message]);
    let mut plan = Plan::several(for_every_primary(call, call.args));
    match (call.command.routing, call.args) {
        (Routing::LoadScript, &[_, _, source]) => {
            let sha = Sha::of(source);
            let args = [sha.as_ref(), source, LIFE_SECONDS, MOST_SCRIPTS];
            plan.requests.push(scripts_request(call, &[b"eval", KEEP, b"1"], &args));
            plan.requests.push(publish(&[&[SCRIPT_LOADED], source].concat()));
            let source = source.to_vec();
            // The next command may run it here.
            Plan { mode: PipelineMode::Exclusive, ..plan }.merged(move |_, responses| {
                add_to_cache(server, &source);
                responses[0].0.into()
            })
        }
        (Routing::FlushScripts, _) => {
            plan.requests.extend([scripts_request(call, &[b"del"], &[]), publish(&[SCRIPTS_FLUSHED])]);
            // A mistyped option must flush nothing, and the handler finds it first.
            Plan { mode: PipelineMode::Exclusive, ..plan }.and(LocalPart::Whole)
        }
        (Routing::FindScripts, _) => plan.merged(|_, responses| {
            let mut merged: Vec<_> = responses[0].items().collect();
            for response in &responses[1..] {
                let missing =
                    merged.iter_mut().zip(response.items()).filter(|(_, flag)| flag.integer() == Some(0));
                for (merged, flag) in missing {
                    *merged = flag;
                }
            }
            array_of(&merged)
        }),
        _ => plan,
    }
}

/// Gets the node a script's text, which it needs to run the script, and to see whether it must be guarded.
pub(super) fn find_text(call: &mut Call) -> Done {
    if !call.command.has(PRELOADS) || !call.route_table.has_sources() {
        return Ok(());
    }
    match call.command.routing {
        Routing::CachedScript => return fetch_if_missing(call),
        // An EVALSHA is likely to follow.
        Routing::ByKeys if !is_all_local(call) => add_to_cache(call.server, call.args[1]),
        _ => {}
    }
    Ok(())
}

fn fetch_if_missing(call: &mut Call) -> Done {
    let server = call.server;
    let Some(sha) = Sha::parse(call.args[1]).filter(|sha| server.scripts.get(sha).is_none()) else {
        return Ok(());
    };
    let fleet = call.fleet();
    if call.connection.answer.is_some() || !is_all_local(call) && fleet.textless.lock().contains(&sha) {
        return Ok(());
    }
    call.wait_to_forward(Order::AfterEarlierReplies)?;
    let request = scripts_request(call, &[b"hget"], &[sha.as_ref()]);
    let wait = Wait::until(move |server, connection| {
        let pending = connection.relay.as_mut().expect("the node is in a fleet").upstream().send(request);
        Box::pin(async move {
            let response = pending.await;
            if Reply(&response).error().is_none() {
                note_textless(server, sha);
            }
            if let Some(source) = Reply(&response).text() {
                add_to_cache(server, source);
            }
            Resume::Answered(Answer::Script)
        })
    });
    Err(wait.into())
}

/// It holds until the script is [cached](add_to_cache).
fn note_textless(server: &Server, sha: Sha) {
    let mut textless = server.fleet.get().expect("the node is in a fleet").textless.lock();
    if textless.len() >= MOST_TEXTLESS {
        textless.clear();
    }
    textless.insert(sha);
}
