//! Transactions. Commands are queued on the node, and EXEC sends those for the shared Redis as one request.
//!
//! One that also has source keys is two atomic halves. The local half goes first, so that an invalidation is made
//! whatever becomes of the rest, and has reached the other nodes before anybody can see the rest. Under a WATCH of
//! shared keys it goes second, since only Redis can say whether the transaction runs.

use std::sync::{Arc, OnceLock};

use tidewall_resp::{Output, Reply, parse_integer};
use tidewall_spec::SELECTS;
use tidewall_upstream::{
    BoxFuture, LARGE, PipelineMode, Role, Target, UpstreamRequest, aborted, encode_reply, encode_request,
    error_reply,
};

use super::leases::{self, PostWriteHook};
use super::plan::{self, CROSS_SLOT, LocalPart, Merge, Plan, array_of};
use super::{Order, run_locally};
use crate::exec::access;
use crate::exec::atomic::{Scope, Writes, atomically};
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::exec::hooks::{Hooks, diagnostics};
use crate::exec::transaction::{Queued, Transaction};
use crate::exec::wait::{Resume, Wait};
use crate::state::fleet::{check_delivered, published};

/// One queued command.
struct Step<'s> {
    queued: Queued,
    /// Absent if it runs wholly on this node.
    plan: Option<Plan<'s>>,
}

/// How a command's reply is made.
struct ReplyParts<'s> {
    local: Vec<u8>,
    /// The indexes of its requests' replies in that of EXEC.
    indexes: Vec<usize>,
    merge: Option<Merge<'s>>,
}

pub(super) fn watch(call: &mut Call) -> Done {
    let by_slot = plan::shared_keys(call)?;
    let Some((&slot, keys)) = by_slot.first_key_value().filter(|_| !call.connection.transaction.is_open())
    else {
        return run_locally(call);
    };
    if by_slot.len() > 1 || call.relay().watched_slot.is_some_and(|watched| watched != slot) {
        return Err(CROSS_SLOT);
    }
    call.wait_to_forward(Order::Pipelined)?;
    call.local_reply()?;
    let args: Vec<_> =
        call.args[..1].iter().copied().chain(keys.iter().map(|&index| call.args[1 + index])).collect();
    let request = call.request(Target::Slot(slot), args);
    call.relay().watched_slot = Some(slot);
    let request = UpstreamRequest { role: Role::Watches, has_several_keys: keys.len() > 1, ..request };
    let pending = call.upstream().send(request);
    call.defer_reply(PipelineMode::Pipelined, pending);
    Ok(())
}

/// Refuses a command that no transaction could hold.
pub(super) fn check(call: &Call, plan: &Plan) -> Done {
    if plan.requests.iter().any(|request| matches!(request.target, Target::Server(_))) {
        let name = call.command.name.to_ascii_uppercase().replace('|', " ");
        return Err(Fail::new(format!(
            "ERR {name} covers the whole cluster, and cannot be in a transaction"
        )));
    }
    slot_of(plan.requests.iter(), None).map(drop)
}

fn slot_of<'e>(
    requests: impl Iterator<Item = &'e UpstreamRequest>,
    watched: Option<u16>,
) -> Result<Option<u16>, Fail> {
    let mut slots = requests.filter_map(UpstreamRequest::slot).chain(watched);
    let first = slots.next();
    if slots.all(|slot| Some(slot) == first) { Ok(first) } else { Err(CROSS_SLOT) }
}

fn requests_of<'e>(steps: &'e [Step]) -> impl Iterator<Item = &'e UpstreamRequest> {
    steps.iter().flat_map(|step| &step.plan).flat_map(|plan| &plan.requests)
}

fn borrowed(args: &[Vec<u8>]) -> Vec<&[u8]> {
    args.iter().map(Vec::as_slice).collect()
}

/// Plans each command in the database that it will meet.
fn plan_steps<'s>(call: &mut Call<'_, 's>) -> Result<Vec<Step<'s>>, Fail> {
    let db = call.connection.db;
    let databases = call.server.settings().databases;
    let args = call.connection.transaction.queued().iter().flat_map(Queued::args);
    // The queue is copied into the steps, their requests and the one request.
    let copies = 3 * args.map(|argument| argument.len() + 32).sum::<usize>();
    if copies > LARGE && call.relay().committed.is_none() {
        call.server.make_buffer_room(&call.connection.client, copies)?;
    }
    let queue = call.connection.transaction.queued().to_vec();
    let plan_step = |queued: Queued| {
        let command = queued.command;
        let args = queued.args();
        let plan = call.context().call(command, &args, |call| {
            // The rules or the sources may have changed since it was queued.
            let plan = plan::of(call)?;
            plan.iter().try_for_each(|plan| access::check(call).and_then(|()| check(call, plan)))?;
            Ok::<_, Fail>(plan)
        })?;
        if command.has(SELECTS) {
            let chosen = parse_integer(args[1]).and_then(|db| usize::try_from(db).ok());
            call.connection.db = chosen.filter(|&db| db < databases).unwrap_or(call.connection.db);
        }
        drop(args);
        Ok(Step { queued, plan })
    };
    let steps = queue.into_iter().map(plan_step).collect();
    call.connection.db = db;
    steps
}

/// The shared half, and for each step the indexes of its replies.
fn shared_half(call: &mut Call, steps: &[Step]) -> Result<(UpstreamRequest, Vec<Vec<usize>>), Fail> {
    let state = call.connection_state();
    let watched = call.relay().watched_slot;
    let target = slot_of(requests_of(steps), watched)?.map_or(Target::Home, Target::Slot);
    let mut requests = vec![encode_request(["multi"])];
    let mut indexes = Vec::new();
    let mut db = state.db;
    let mut select = |requests: &mut Vec<_>, wanted: usize| {
        if std::mem::replace(&mut db, wanted) != wanted {
            requests.push(encode_request(["select", &wanted.to_string()]));
        }
    };
    for step in steps {
        let add = |request: &UpstreamRequest| {
            select(&mut requests, request.state.db);
            requests.push(request.bytes.clone());
            requests.len() - 2
        };
        indexes.push(requests_of(std::slice::from_ref(step)).map(add).collect());
    }
    // The connection must be left as it was found, whether or not the transaction runs.
    select(&mut requests, state.db);
    let queued = requests.len();
    requests.push(encode_request(["exec"]));
    let request = UpstreamRequest {
        role: if watched.is_some() { Role::Commits } else { Role::Plain },
        queued,
        highest_db: requests_of(steps).map(|request| request.state.db).max().unwrap_or(0),
        has_several_keys: true,
        ..UpstreamRequest::new(target, state, requests.concat().into())
    };
    Ok((request, indexes))
}

pub(super) fn exec(call: &mut Call) -> Done {
    if !call.connection.transaction.is_open() || call.connection.transaction.has_errors() {
        return run_locally(call);
    }
    let planned = plan_steps(call).and_then(|steps| Ok((shared_half(call, &steps)?, steps)));
    let ((request, indexes), steps) = planned.map_err(|fail| abort(call, fail))?;
    let is_watched = call.relay().watched_slot.is_some();
    let committed = call.relay().committed.clone();
    if !is_watched && committed.is_none() && steps.iter().all(|step| step.plan.is_none()) {
        return run_locally(call);
    }
    let has_local_half = steps
        .iter()
        .any(|step| step.plan.as_ref().is_none_or(|plan| !matches!(plan.local_part, LocalPart::Nothing)));
    let must_be_first = call.relay().is_publishing() || is_watched && has_local_half;
    let order = if must_be_first { Order::AfterEarlierReplies } else { Order::Pipelined };
    call.wait_to_forward(order)?;
    let committed = committed.map(|response| response.get().cloned().unwrap_or_default());
    let refusal = match &committed {
        Some(response) => {
            (!response.starts_with(b"*") || Reply(response).is_null()).then(|| response.clone())
        }
        None => Transaction::has_watched_change(call)
            .then(|| encode_reply(call.connection.protocol, Output::null_array)),
    };
    if let Some(refusal) = refusal {
        Transaction::take(call);
        call.out.raw(&refusal);
        return Ok(());
    }
    let upstream = call.upstream().clone();
    if is_watched && has_local_half {
        // Once Redis has committed its half, it is too late to refuse.
        with_source_reads(call, admit)?;
        let response = Arc::new(OnceLock::new());
        call.relay().watched_slot = None;
        call.relay().committed = Some(Arc::clone(&response));
        let wait = Wait::until(move |_, connection| {
            let pending = connection.relay.as_mut().expect("the node is in a fleet").upstream().send(request);
            Box::pin(async move {
                let _ = response.set(pending.await);
                Resume::Again
            })
        });
        return Err(wait.into());
    }
    let (parts, post_write_hooks) = if has_local_half {
        let mut ran = Default::default();
        with_source_reads(call, |call| {
            if committed.is_none() {
                admit(call)?;
            }
            ran = run_local_half(call, steps, indexes);
            Ok(())
        })?;
        ran
    } else {
        run_local_half(call, steps, indexes)
    };
    let server = call.server;
    let fleet = call.fleet();
    // Taken from the relay, which would only wait for the publication twice.
    let changes_to_publish = if committed.is_none() { call.connection.take_source_changes() } else { None };
    let send_shared_half = move || {
        let response: BoxFuture<'_, Vec<u8>> = match committed {
            Some(response) => Box::pin(std::future::ready(response)),
            None => Box::pin(upstream.send(request)),
        };
        let hooks = leases::start_hooks(fleet, &upstream, post_write_hooks);
        async move {
            let response = response.await;
            if let Some(hooks) = hooks {
                hooks.await;
            }
            interleave(parts, response)
        }
    };
    if let Some(changed_keys) = changes_to_publish {
        call.defer_reply(PipelineMode::Exclusive, async move {
            match published(server).await.and_then(|()| check_delivered(server, &changed_keys)) {
                Ok(()) => send_shared_half().await,
                Err(failure) => failure,
            }
        });
    } else {
        // It is sent now, to stay in order with the commands behind it.
        call.defer_reply(PipelineMode::Pipelined, send_shared_half());
    }
    Ok(())
}

/// Runs `body` with the source keys that the transaction reads loaded and pinned.
fn with_source_reads<'s>(call: &mut Call<'_, 's>, body: impl FnOnce(&mut Call<'_, 's>) -> Done) -> Done {
    let reads = Transaction::reads(call);
    atomically(call, Scope::Store, reads.iter().map(|(db, name)| (*db, name.as_slice())), body)
}

/// Clients' keys are in Redis, so no write grows what this node cannot evict.
fn admit(call: &mut Call) -> Done {
    let writes = call.connection.transaction.writes.min(Writes::NeverGrow);
    call.admit(writes).map_err(|refusal| abort(call, refusal.into()))
}

fn abort(call: &mut Call, fail: Fail) -> Fail {
    Transaction::take(call);
    match fail {
        Fail::Error(text) if !text.starts_with("CROSSSLOT") => Fail::new(aborted(&text)),
        fail => fail,
    }
}

fn run_local_half<'s>(
    call: &mut Call<'_, 's>,
    steps: Vec<Step<'s>>,
    indexes: Vec<Vec<usize>>,
) -> (Vec<ReplyParts<'s>>, Vec<PostWriteHook>) {
    // The shared half ends the watch there.
    call.relay().watched_slot = None;
    Transaction::take(call);
    let mut parts = Vec::new();
    let mut post_write_hooks = Vec::new();
    for (Step { queued, plan }, indexes) in steps.into_iter().zip(indexes) {
        let mark = call.out.mark();
        let context = call.context();
        match plan.as_ref().map_or(&LocalPart::Whole, |plan| &plan.local_part) {
            LocalPart::Whole => context.run(queued.command, &queued.args()),
            LocalPart::Instead(args) => context.run(queued.command, &borrowed(args)),
            LocalPart::Nothing => context.call(queued.command, &queued.args(), |call| {
                let hooks = Hooks::active(call.server, call.connection);
                let timer = diagnostics::before_handler(call, hooks);
                diagnostics::after_handler(call, hooks, timer, None);
            }),
        }
        let merge = plan.and_then(|plan| {
            post_write_hooks.extend(plan.post_write_hooks);
            plan.merge
        });
        parts.push(ReplyParts { local: call.out.split_off(mark), indexes, merge });
    }
    (parts, post_write_hooks)
}

/// `response` is the shared Redis's reply to EXEC.
fn interleave(parts: Vec<ReplyParts>, response: Vec<u8>) -> Vec<u8> {
    if !response.starts_with(b"*") || Reply(&response).is_null() {
        return response;
    }
    let items: Vec<_> = Reply(&response).items().collect();
    let item = |&index: &usize| {
        items
            .get(index)
            .map_or_else(|| error_reply("ERR the shared Redis gave no reply"), |item| item.0.into())
    };
    let merge = |ReplyParts { local, indexes, merge }| match (indexes.as_slice(), merge) {
        ([], None) => local,
        (indexes, merge) => plan::merge_replies(merge, Reply(&local), indexes.iter().map(item).collect()),
    };
    let replies: Vec<_> = parts.into_iter().map(merge).collect();
    array_of(&replies.iter().map(|reply| Reply(reply)).collect::<Vec<_>>())
}
