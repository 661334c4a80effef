//! Transactions. Commands are queued on the node, and EXEC sends those for the shared Redis as one request.
//!
//! One that also has source keys is two atomic halves. The local half goes first, so that an invalidation is made
//! whatever becomes of the rest, and has reached the other nodes before anybody can see the rest. Under a WATCH of
//! shared keys it goes second, since only Redis can say whether the transaction runs.

use std::sync::{Arc, OnceLock};

use tidewall_resp::{Output, Reply, parse_integer};
use tidewall_spec::SELECTS;

use super::errand::{Errand, Role, Target, encoded, error, request};
use super::here;
use super::leases::{self, Aftercare};
use super::plan::{self, CROSS_SLOT, Here, Merge, Plan, array_of};
use super::relay::{Pace, published};
use super::routing::aborted;
use super::wire::LARGE;
use crate::exec::access;
use crate::exec::atomic::{Scope, atomically};
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};
use crate::exec::hooks::{Hooks, diagnostics};
use crate::exec::transaction::{Queued, Transaction};
use crate::exec::wait::{Resume, Wait};

/// One queued command.
struct Step<'s> {
    queued: Queued,
    /// Absent if it runs wholly on this node.
    plan: Option<Plan<'s>>,
}

/// How a command's reply is made.
struct Share<'s> {
    local: Vec<u8>,
    /// The places of its errands' replies in that of EXEC.
    places: Vec<usize>,
    merge: Option<Merge<'s>>,
}

pub(super) fn watch(call: &mut Call) -> Done {
    let by_slot = plan::shared_keys(call)?;
    let Some((&slot, keys)) = by_slot.first_key_value().filter(|_| !call.connection.transaction.is_open())
    else {
        return here(call);
    };
    if by_slot.len() > 1 || call.relay().watched_slot.is_some_and(|watched| watched != slot) {
        return Err(CROSS_SLOT);
    }
    call.take_turn(false)?;
    call.reply_here()?;
    let args: Vec<_> =
        call.args[..1].iter().copied().chain(keys.iter().map(|&at| call.args[1 + at])).collect();
    let errand = call.errand(Target::Slot(slot), args);
    call.relay().watched_slot = Some(slot);
    let errand = Errand { role: Role::Watches, has_several_keys: keys.len() > 1, ..errand };
    let ticket = call.relay().courier().send(errand);
    call.owe(Pace::Pipelined, ticket);
    Ok(())
}

/// Refuses a command that no transaction could hold.
pub(super) fn check(call: &Call, plan: &Plan) -> Done {
    if plan.errands.iter().any(|errand| matches!(errand.to, Target::Server(_))) {
        let name = call.command.name.to_ascii_uppercase().replace('|', " ");
        return Err(Fail::new(format!(
            "ERR {name} covers the whole cluster, and cannot be in a transaction"
        )));
    }
    slot_of(plan.errands.iter(), None).map(drop)
}

fn slot_of<'e>(errands: impl Iterator<Item = &'e Errand>, watched: Option<u16>) -> Result<Option<u16>, Fail> {
    let mut slots = errands.filter_map(Errand::slot).chain(watched);
    let first = slots.next();
    if slots.all(|slot| Some(slot) == first) { Ok(first) } else { Err(CROSS_SLOT) }
}

fn errands<'e>(steps: &'e [Step]) -> impl Iterator<Item = &'e Errand> {
    steps.iter().flat_map(|step| &step.plan).flat_map(|plan| &plan.errands)
}

fn borrowed(args: &[Vec<u8>]) -> Vec<&[u8]> {
    args.iter().map(Vec::as_slice).collect()
}

/// Plans each command in the database that it will meet.
fn plan_steps<'s>(call: &mut Call<'_, 's>) -> Result<Vec<Step<'s>>, Fail> {
    let db = call.connection.db;
    let databases = call.server.settings().databases;
    let args = call.connection.transaction.queued().iter().flat_map(Queued::args);
    // The queue is copied into the steps, their errands and the one request.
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

/// The shared half, and for each step the places of its replies.
fn shared_half(call: &mut Call, steps: &[Step]) -> Result<(Errand, Vec<Vec<usize>>), Fail> {
    let manner = call.manner();
    let watched = call.relay().watched_slot;
    let to = slot_of(errands(steps), watched)?.map_or(Target::Home, Target::Slot);
    let mut requests = vec![request(["multi"])];
    let mut places = Vec::new();
    let mut db = manner.db;
    let mut select = |requests: &mut Vec<_>, wanted: usize| {
        if std::mem::replace(&mut db, wanted) != wanted {
            requests.push(request(["select", &wanted.to_string()]));
        }
    };
    for step in steps {
        let add = |errand: &Errand| {
            select(&mut requests, errand.manner.db);
            requests.push(errand.request.clone());
            requests.len() - 2
        };
        places.push(errands(std::slice::from_ref(step)).map(add).collect());
    }
    // The line must be left as it was found, whether or not the transaction runs.
    select(&mut requests, manner.db);
    let queued = requests.len();
    requests.push(request(["exec"]));
    let errand = Errand {
        role: if watched.is_some() { Role::Commits } else { Role::Plain },
        queued,
        highest_db: errands(steps).map(|errand| errand.manner.db).max().unwrap_or(0),
        has_several_keys: true,
        ..Errand::new(to, manner, requests.concat().into())
    };
    Ok((errand, places))
}

pub(super) fn exec(call: &mut Call) -> Done {
    if !call.connection.transaction.is_open() || call.connection.transaction.has_errors() {
        return here(call);
    }
    let planned = plan_steps(call).and_then(|steps| Ok((shared_half(call, &steps)?, steps)));
    let ((errand, places), steps) = planned.map_err(|fail| abort(call, fail))?;
    let is_watched = call.relay().watched_slot.is_some();
    let committed = call.relay().committed.clone();
    if !is_watched && committed.is_none() && steps.iter().all(|step| step.plan.is_none()) {
        return here(call);
    }
    let has_local_half =
        steps.iter().any(|step| step.plan.as_ref().is_none_or(|at| !matches!(at.here, Here::Nothing)));
    let must_lead = call.relay().is_publishing() || is_watched && has_local_half;
    call.take_turn(must_lead)?;
    let committed = committed.map(|answer| answer.get().cloned().unwrap_or_default());
    let refusal = match &committed {
        Some(answer) => (!answer.starts_with(b"*") || Reply(answer).is_null()).then(|| answer.clone()),
        None => Transaction::has_watched_change(call)
            .then(|| encoded(call.connection.protocol, Output::null_array)),
    };
    if let Some(refusal) = refusal {
        Transaction::take(call);
        call.out.raw(&refusal);
        return Ok(());
    }
    let courier = call.relay().courier().clone();
    if is_watched && has_local_half {
        let answer = Arc::new(OnceLock::new());
        call.relay().watched_slot = None;
        call.relay().committed = Some(Arc::clone(&answer));
        let wait = Wait::until(move |_, connection| {
            let ticket = connection.relay.as_mut().expect("the node is in a fleet").courier().send(errand);
            Box::pin(async move {
                let _ = answer.set(ticket.await);
                Resume::Again
            })
        });
        return Err(wait.into());
    }
    let (shares, aftercare) = if has_local_half {
        let mut ran = Default::default();
        let reads = Transaction::reads(call);
        atomically(call, Scope::Store, reads.iter().map(|(db, name)| (*db, name.as_slice())), |call| {
            ran = run_local_half(call, steps, places);
            Ok(())
        })?;
        ran
    } else {
        run_local_half(call, steps, places)
    };
    let server = call.server;
    let must_publish = call.connection.has_changed_source && committed.is_none();
    let send = move || {
        let ticket = committed.ok_or_else(|| courier.send(errand));
        (ticket, leases::begin_aftercare(&courier, aftercare))
    };
    // Unless it must wait, it is sent now, in order with the commands behind it.
    let sent = if must_publish { Err(send) } else { Ok(send()) };
    // The reply waits for the publication in any case, and would only wait twice.
    call.connection.has_changed_source &= !must_publish;
    call.owe(if must_publish { Pace::Alone } else { Pace::Pipelined }, async move {
        let (answer, aftercare) = match sent {
            Ok(sent) => sent,
            Err(send) => match published(server).await {
                Ok(()) => send(),
                Err(failure) => return failure,
            },
        };
        let answer = match answer {
            Ok(committed) => committed,
            Err(ticket) => ticket.await,
        };
        if let Some(aftercare) = aftercare {
            aftercare.await;
        }
        interleave(shares, answer)
    });
    Ok(())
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
    places: Vec<Vec<usize>>,
) -> (Vec<Share<'s>>, Vec<Aftercare>) {
    // The shared half ends the watch there.
    call.relay().watched_slot = None;
    Transaction::take(call);
    let mut shares = Vec::new();
    let mut aftercare = Vec::new();
    for (Step { queued, plan }, places) in steps.into_iter().zip(places) {
        let mark = call.out.mark();
        let context = call.context();
        match plan.as_ref().map_or(&Here::Whole, |plan| &plan.here) {
            Here::Whole => context.run(queued.command, &queued.args()),
            Here::Instead(args) => context.run(queued.command, &borrowed(args)),
            Here::Nothing => context.call(queued.command, &queued.args(), |call| {
                let hooks = Hooks::active(call.server, call.connection);
                let timer = diagnostics::before_handler(call, hooks);
                diagnostics::after_handler(call, hooks, timer, None);
            }),
        }
        let merge = plan.and_then(|plan| {
            aftercare.extend(plan.aftercare);
            plan.merge
        });
        shares.push(Share { local: call.out.split_off(mark), places, merge });
    }
    (shares, aftercare)
}

/// `answer` is the shared Redis's reply to EXEC.
fn interleave(shares: Vec<Share>, answer: Vec<u8>) -> Vec<u8> {
    if !answer.starts_with(b"*") || Reply(&answer).is_null() {
        return answer;
    }
    let items: Vec<_> = Reply(&answer).items().collect();
    let item = |&at: &usize| {
        items.get(at).map_or_else(|| error("ERR the shared Redis gave no reply"), |it| it.0.into())
    };
    let conclude = |Share { local, places, merge }| match (places.as_slice(), merge) {
        ([], None) => local,
        (places, merge) => plan::conclude(merge, Reply(&local), places.iter().map(item).collect()),
    };
    let replies: Vec<_> = shares.into_iter().map(conclude).collect();
    array_of(&replies.iter().map(|reply| Reply(reply)).collect::<Vec<_>>())
}
