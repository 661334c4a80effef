//! Channels. A subscription is made twice: in the shared Redis, and on this node, which keeps the counts and adds
//! what it has to say of source keys.

use tidewall_resp::{Protocol, Reply};
use tidewall_spec::{PUBLISHES, Routing};

use super::errand::{Errand, Manner, Role, Target, request};
use super::fleet::Fleet;
use super::plan::{CROSS_SLOT, Plan, array_of, check_not_own, everywhere};
use super::relay::Pace;
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};

/// Only this node sends on it.
const INVALIDATIONS: &[u8] = b"__redis__:invalidate";
/// Begins the channels of keyspace notifications, which each primary of a cluster sends for its own keys.
const NOTIFICATIONS: &[u8] = b"__key";

pub(super) fn change_subscriptions(call: &mut Call) -> Done {
    let verb = call.command.name;
    let fleet = call.fleet();
    let routing = call.command.routing;
    let role = match routing {
        Routing::Subscribe | Routing::SubscribePattern | Routing::SubscribeShard => Role::Subscribes,
        _ => Role::Unsubscribes,
    };
    if let Routing::Subscribe | Routing::SubscribeShard = routing {
        call.args[1..].iter().try_for_each(|name| check_not_own(call, name))?;
    }
    call.take_turn(true)?;
    let Some(confirmations) = call.reply_here()? else { return Ok(()) };
    // In RESP3 a message cannot be taken for a reply.
    let manner = Manner { protocol: Protocol::Resp3, ..call.manner() };
    let mut errands = Vec::new();
    // The node's own last messages may be among them.
    let is_confirmation = |frame: &Reply| frame.items().next().and_then(Reply::text) == Some(verb.as_bytes());
    let confirmed = Reply::each_in(&confirmations).filter(is_confirmation);
    for name in confirmed.filter_map(|confirmation| confirmation.items().nth(1)?.text()) {
        let args = [verb.as_bytes(), name];
        let to = |target| Errand::new(target, manner, request(args));
        match routing {
            Routing::SubscribeShard | Routing::UnsubscribeShard => {
                errands.push(to(Target::Slot(fleet.slot_of(name))))
            }
            _ if name == INVALIDATIONS => {}
            _ if name.starts_with(NOTIFICATIONS) => errands.extend(everywhere(call, &args)),
            _ => errands.push(to(Target::Home)),
        }
    }
    let has_left_all = call.connection.client.profile.lock().subscriptions == [0; 3];
    let courier = call.relay().courier().clone();
    let tickets: Vec<_> =
        errands.into_iter().map(|errand| courier.send(Errand { role, manner, ..errand })).collect();
    call.owe(if role == Role::Subscribes { Pace::Subscribing } else { Pace::Alone }, async move {
        for ticket in tickets {
            let answer = ticket.await;
            if Reply(&answer).error().is_some() && role == Role::Subscribes {
                courier.lock().is_lost = true;
                return answer;
            }
        }
        courier.lock().lines.iter_mut().for_each(|line| line.has_subscribed &= !has_left_all);
        confirmations
    });
    Ok(())
}

/// For PUBLISH, SPUBLISH and PUBSUB.
pub(super) fn plan<'s>(call: &Call<'_, 's>) -> Result<Plan<'s>, Fail> {
    let fleet = call.fleet();
    let to = |target| Plan::one(call.errand(target, call.args));
    let visible = move |_: Reply, answers: &[Reply]| {
        let names = answers.iter().flat_map(|answer| answer.items());
        array_of(&names.filter(|name| name.text().is_some_and(|name| !fleet.owns(name))).collect::<Vec<_>>())
    };
    if call.command.has(PUBLISHES) {
        check_not_own(call, call.args[1])?;
    }
    Ok(match (call.command.routing, call.args) {
        (Routing::PublishShard, _) => to(Target::Slot(fleet.slot_of(call.args[1]))),
        (Routing::ListChannels, _) => to(Target::Home).merged(visible),
        (Routing::ListShardChannels, _) => Plan::several(everywhere(call, call.args)).merged(visible),
        (Routing::CountShardSubscribers, [_, _, first, others @ ..]) => {
            if others.iter().any(|name| fleet.slot_of(name) != fleet.slot_of(first)) {
                return Err(CROSS_SLOT);
            }
            to(Target::Slot(fleet.slot_of(first)))
        }
        _ => to(Target::Home),
    })
}

/// Whether a message is on one of Tidewall's own channels, or about one of its keys.
pub(super) fn is_hidden(fleet: &Fleet, message: Reply) -> bool {
    let mut parts = message.items().filter_map(Reply::text);
    let has_pattern = parts.next() == Some(b"pmessage");
    let (Some(channel), Some(text)) = (parts.nth(has_pattern.into()), parts.next()) else { return false };
    let subject = match channel.iter().position(|&byte| byte == b':') {
        Some(colon) if channel.starts_with(b"__keyspace@") => &channel[colon + 1..],
        _ if channel.starts_with(b"__keyevent@") => text,
        _ => channel,
    };
    fleet.owns(subject)
}
