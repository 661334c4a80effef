//! EVAL, EVALSHA and SCRIPT. A loaded script may be run by any primary or, on source keys, by any node.
//!
//! While there are sources, Redis is sent the [guarded](guard) text of each script, and the node translates SHA-1s both
//! ways. That takes the user's text, which Redis never gives back. So it is also sent to the other nodes, and kept in a
//! hash for later ones. A node that cannot find it answers NOSCRIPT, and clients then send the script again.

use std::borrow::Cow;
use std::time::Duration;

use tidewall_resp::Reply;
use tidewall_spec::{PRELOADS, READ, Routing};
use tidewall_upstream::{PipelineMode, Target, UpstreamHandle, UpstreamRequest, encode_request};

use super::messages::{self, SCRIPT_LOADED, SCRIPTS_FLUSHED};
use super::plan::{self, LocalPart, Plan, array_of, for_every_primary, is_all_local};
use super::{Order, guard};
use crate::exec::access;
use crate::exec::call::Call;
use crate::exec::fail::Done;
use crate::exec::wait::{Answer, Resume, Wait};
use crate::state::known_scripts::{KnownScript, Loaded, take_turn};
use crate::state::scripts::Sha;
use crate::state::server::Server;

/// Under the prefix, in database 0: each script's text by its SHA-1.
const SCRIPTS_KEY: &str = "scripts:1";
/// The hash lasts this long after a script was last added or run.
const LIFE_SECONDS: &[u8] = b"86400";
const RENEWAL_PERIOD: Duration = Duration::from_secs(3600);
/// The hash starts anew at this size, since an application that makes up scripts would otherwise keep it growing.
const MOST_SCRIPTS: &[u8] = b"1000";
/// A full Redis refuses HSET, and the script is then not kept.
const KEEP: &[u8] = b"if redis.call('hlen', KEYS[1]) >= tonumber(ARGV[4]) then redis.call('del', KEYS[1]) end
redis.pcall('hset', KEYS[1], ARGV[1], ARGV[2])
return redis.call('expire', KEYS[1], ARGV[3])";
/// The text of an EVAL is added only below this size, so that it never displaces those of SCRIPT LOAD.
const MOST_WITH_EVAL: &[u8] = b"250";
const LONGEST_OF_EVAL: usize = 128 << 10;
const KEEP_IF_ROOM: &[u8] = b"if redis.call('hlen', KEYS[1]) >= tonumber(ARGV[4]) then return 0 end
redis.pcall('hset', KEYS[1], ARGV[1], ARGV[2])
return redis.call('expire', KEYS[1], ARGV[3])";
/// The hash may have been flushed meanwhile.
const SHARING_PERIOD: Duration = Duration::from_secs(60);
/// Beside more arguments than this, sending a text costs little.
const MOST_ABBREVIATED: usize = 4 << 10;
/// No script has it, so Redis gives its own answer at the right place in a pipeline or a transaction.
const NO_SHA: &[u8] = &[b'0'; 40];

/// Takes the text of a script that Redis has been given. One that this node cannot compile is NOSCRIPT on source keys,
/// and EVAL then says why.
pub(super) fn learn(server: &Server, text: &[u8], loaded: Loaded) {
    let _ = server.scripts.add(server, text);
    let script = KnownScript { guarded: Sha::of(&guard::script(text)), loaded, shared_at: None };
    server.fleet().scripts.lock().insert(Sha::of(text), script);
}

/// The name by which Redis is asked for the script that a client names so. There is none if that is the client's own.
fn name_in_redis(call: &Call, name: &[u8]) -> Option<Cow<'static, [u8]>> {
    let known = call.fleet().scripts.lock().get(Sha::parse(name)?).copied();
    match (known.map(|script| (script.loaded, script.guarded)), call.route_table.has_sources()) {
        (Some((Loaded::Guarded, guarded)), _) | (Some((Loaded::Both, guarded)), true) => {
            Some(guarded.as_ref().to_vec().into())
        }
        (_, true) => Some(NO_SHA.into()),
        (_, false) => None,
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

/// For a subcommand of SCRIPT.
pub(super) fn plan<'s>(call: &Call<'_, 's>) -> Plan<'s> {
    let channel = call.redis().channel();
    let publish = |message: &[u8]| call.request(Target::Home, [b"publish", &channel[..], message]);
    match (call.command.routing, call.args) {
        (Routing::LoadScript, &[_, _, text]) => {
            // Both texts, since a reload may add the first source or remove the last.
            let mut requests = for_every_primary(call, call.args);
            requests.extend(for_every_primary(call, &[&b"script"[..], b"load", &guard::script(text)]));
            let sha = Sha::of(text);
            let args = [sha.as_ref(), text, LIFE_SECONDS, MOST_SCRIPTS];
            requests.push(scripts_request(call, &[b"eval", KEEP, b"1"], &args));
            requests.push(publish(&[&[SCRIPT_LOADED], text].concat()));
            Plan { mode: PipelineMode::Exclusive, ..Plan::several(requests) }
        }
        (Routing::FlushScripts, _) => {
            let mut requests = for_every_primary(call, call.args);
            requests.extend([scripts_request(call, &[b"del"], &[]), publish(&[SCRIPTS_FLUSHED])]);
            // A mistyped option must flush nothing, and the handler finds it first.
            Plan { mode: PipelineMode::Exclusive, ..Plan::several(requests) }.and(LocalPart::Whole)
        }
        _ => plan_exists(call),
    }
}

fn plan_exists<'s>(call: &Call<'_, 's>) -> Plan<'s> {
    let mut args: Vec<Cow<[u8]>> = call.args.iter().map(|&argument| argument.into()).collect();
    for name in &mut args[2..] {
        if let Some(guarded) = name_in_redis(call, name) {
            *name = guarded;
        }
    }
    Plan::several(for_every_primary(call, &args)).merged(|_, responses| {
        let mut merged: Vec<_> = responses[0].items().collect();
        for response in &responses[1..] {
            let missing =
                merged.iter_mut().zip(response.items()).filter(|(_, flag)| flag.integer() == Some(0));
            for (merged, flag) in missing {
                *merged = flag;
            }
        }
        array_of(&merged)
    })
}

/// For an EVAL or an EVALSHA in the shared Redis. Gives nothing if it goes there as it is.
pub(super) fn plan_run<'s>(call: &Call<'_, 's>, target: &Target) -> Option<Plan<'s>> {
    let is_eval = call.command.routing != Routing::CachedScript;
    if is_eval && !call.route_table.has_sources() {
        return None;
    }
    let sha = if is_eval { Sha::of(call.args[1]) } else { Sha::parse(call.args[1])? };
    let text = is_eval.then(|| guard::script(call.args[1]));
    let guarded = match &text {
        Some(text) => {
            let known = call.fleet().scripts.lock().get(sha).map(|script| script.guarded);
            known.unwrap_or_else(|| Sha::of(text)).as_ref().to_vec().into()
        }
        None => name_in_redis(call, call.args[1])?,
    };
    let arguments = guard::arguments(call)?;
    let command = |name: &[u8], script: &[u8]| {
        let rest = arguments.iter().map(|argument| &**argument);
        encode_request([name, script].into_iter().chain(rest).collect::<Vec<_>>())
    };
    let by_hash = || command(if call.command.has(READ) { b"evalsha_ro" } else { b"evalsha" }, &guarded);
    let request = match text {
        Some(text) => {
            let bytes = command(call.args[0], &text);
            let abbreviation = (bytes.len() - text.len() <= MOST_ABBREVIATED).then(by_hash);
            UpstreamRequest { abbreviation, ..plan::request_for(call, target.clone(), bytes) }
        }
        None => plan::request_for(call, target.clone(), by_hash()),
    };
    let rename = move |mut responses: Vec<_>| guard::renamed(responses.remove(0), &guarded, sha.as_ref());
    Some(Plan::one(request).merged_with_errors(rename))
}

/// Notes the script that the command brings, or gets the node those that it names. It comes before the plan.
pub(super) fn prepare(call: &mut Call) -> Done {
    let args = call.args;
    match call.command.routing {
        Routing::CachedScript if is_all_local(call) => {
            let missing = Sha::parse(args[1]).filter(|sha| call.server.scripts.get(sha).is_none());
            fetch(call, missing.into_iter().collect())
        }
        Routing::CachedScript => {
            fetch_unknown(call, &args[1..2])?;
            renew(call)
        }
        Routing::FindScripts => fetch_unknown(call, &args[2..]),
        Routing::LoadScript => {
            learn(call.server, args[2], Loaded::Both);
            Ok(())
        }
        Routing::FlushScripts => {
            call.fleet().scripts.lock().note_flush();
            Ok(())
        }
        Routing::ByKeys if call.command.has(PRELOADS) && !is_all_local(call) => share(call, args[1]),
        _ => Ok(()),
    }
}

/// An EVALSHA is likely to follow an EVAL, through any node.
fn share(call: &mut Call, text: &[u8]) -> Done {
    access::check_shared_script(call)?;
    call.wait_to_forward(Order::Pipelined)?;
    let sha = Sha::of(text);
    let loaded = if call.route_table.has_sources() { Loaded::Guarded } else { Loaded::Plain };
    let scripts = &call.fleet().scripts;
    if scripts.lock().get(sha).is_none() {
        learn(call.server, text, loaded);
    }
    let is_due = scripts.lock().get(sha).is_some_and(|script| {
        script.loaded = loaded;
        take_turn(&mut script.shared_at, SHARING_PERIOD)
    });
    if is_due && text.len() <= LONGEST_OF_EVAL {
        let args = [sha.as_ref(), text, LIFE_SECONDS, MOST_WITH_EVAL];
        let request = scripts_request(call, &[b"eval", KEEP_IF_ROOM, b"1"], &args);
        call.upstream().send(request);
    }
    Ok(())
}

fn renew(call: &mut Call) -> Done {
    call.wait_to_forward(Order::Pipelined)?;
    if take_turn(&mut call.fleet().scripts.lock().renewed_at, RENEWAL_PERIOD) {
        let request = scripts_request(call, &[b"expire"], &[LIFE_SECONDS]);
        call.upstream().send(request);
    }
    Ok(())
}

fn fetch_unknown(call: &mut Call, names: &[&[u8]]) -> Done {
    let unknown = names.iter().filter(|name| name_in_redis(call, name).as_deref() == Some(NO_SHA));
    let unknown = unknown.filter_map(|name| Sha::parse(name)).collect();
    fetch(call, unknown)
}

fn fetch(call: &mut Call, shas: Vec<Sha>) -> Done {
    if shas.is_empty() || call.connection.answer.is_some() {
        return Ok(());
    }
    call.wait_to_forward(Order::AfterEarlierReplies)?;
    let request = scripts_request(call, &[b"hmget"], &shas.iter().map(Sha::as_ref).collect::<Vec<_>>());
    let wait = Wait::until(move |server, connection| {
        let upstream = connection.relay.as_mut().expect("the node is in a fleet").upstream().clone();
        Box::pin(async move {
            take_texts(server, &upstream, request).await;
            Resume::Answered(Answer::Script)
        })
    });
    Err(wait.into())
}

async fn take_texts(server: &Server, upstream: &UpstreamHandle<'_>, request: UpstreamRequest) {
    let state = request.state;
    let response = upstream.send(request).await;
    for text in Reply(&response).items().filter_map(Reply::text) {
        // The node that put it there may have had no sources.
        let load = encode_request([&b"script"[..], b"load", &guard::script(text)]);
        for target in plan::primaries(&server.fleet().redis) {
            upstream.send(UpstreamRequest::new(target, state, load.clone())).await;
        }
        learn(server, text, Loaded::Guarded);
    }
    if Reply(&response).items().any(Reply::is_null) {
        // A full Redis keeps no text, but a message may be on its way.
        messages::catch_up(server.fleet(), upstream, state).await;
    }
}
