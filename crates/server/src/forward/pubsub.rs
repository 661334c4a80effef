//! Channels. A subscription is made twice: in the shared Redis, and on this node, which keeps the counts and adds
//! its own notifications for source keys.

use tidewall_resp::{Protocol, Reply};
use tidewall_spec::{PUBLISHES, Routing};
use tidewall_upstream::{ConnectionState, PipelineMode, Role, Target, UpstreamRequest, encode_request};

use super::Order;
use super::plan::{CROSS_SLOT, Plan, array_of, check_not_own, for_every_primary};
use crate::exec::call::Call;
use crate::exec::fail::{Done, Fail};

/// Only this node sends on it.
const INVALIDATIONS: &[u8] = b"__redis__:invalidate";
/// Begins the channels of keyspace notifications, which each primary of a cluster sends for its own keys.
const NOTIFICATIONS: &[u8] = b"__key";

pub(super) fn change_subscriptions(call: &mut Call) -> Done {
    let verb = call.command.name;
    let redis = call.redis();
    let routing = call.command.routing;
    let role = match routing {
        Routing::Subscribe | Routing::SubscribePattern | Routing::SubscribeShard => Role::Subscribes,
        _ => Role::Unsubscribes,
    };
    if let Routing::Subscribe | Routing::SubscribeShard = routing {
        call.args[1..].iter().try_for_each(|name| check_not_own(call, name))?;
    }
    call.wait_to_forward(Order::AfterEarlierReplies)?;
    let Some(confirmations) = call.local_reply()? else { return Ok(()) };
    // In RESP3 a message cannot be taken for a reply.
    let state = ConnectionState { protocol: Protocol::Resp3, ..call.connection_state() };
    let mut requests = Vec::new();
    // The node's own last messages may be among them.
    let is_confirmation = |frame: &Reply| frame.items().next().and_then(Reply::text) == Some(verb.as_bytes());
    let confirmed = Reply::each_in(&confirmations).filter(is_confirmation);
    for name in confirmed.filter_map(|confirmation| confirmation.items().nth(1)?.text()) {
        let args = [verb.as_bytes(), name];
        let to = |target| UpstreamRequest::new(target, state, encode_request(args));
        match routing {
            Routing::SubscribeShard | Routing::UnsubscribeShard => {
                requests.push(to(Target::Slot(redis.slot_of(name))))
            }
            _ if name == INVALIDATIONS => {}
            _ if name.starts_with(NOTIFICATIONS) => requests.extend(for_every_primary(call, &args)),
            _ => requests.push(to(Target::Home)),
        }
    }
    let has_left_all = call.connection.client.profile.lock().subscriptions == [0; 3];
    let upstream = call.upstream().clone();
    let pending_responses: Vec<_> = requests
        .into_iter()
        .map(|request| upstream.send(UpstreamRequest { role, state, ..request }))
        .collect();
    call.defer_reply(
        if role == Role::Subscribes { PipelineMode::Subscribing } else { PipelineMode::Exclusive },
        async move {
            for pending in pending_responses {
                let response = pending.await;
                if Reply(&response).error().is_some() && role == Role::Subscribes {
                    upstream.lose_subscriptions();
                    return response;
                }
            }
            if has_left_all {
                upstream.clear_subscriptions();
            }
            confirmations
        },
    );
    Ok(())
}

/// For PUBLISH, SPUBLISH and PUBSUB.
pub(super) fn plan<'s>(call: &Call<'_, 's>) -> Result<Plan<'s>, Fail> {
    let redis = call.redis();
    let to = |target| Plan::one(call.request(target, call.args));
    let visible = move |_: Reply, responses: &[Reply]| {
        let names = responses.iter().flat_map(|response| response.items());
        array_of(&names.filter(|name| name.text().is_some_and(|name| !redis.owns(name))).collect::<Vec<_>>())
    };
    if call.command.has(PUBLISHES) {
        check_not_own(call, call.args[1])?;
    }
    Ok(match (call.command.routing, call.args) {
        (Routing::PublishShard, _) => to(Target::Slot(redis.slot_of(call.args[1]))),
        (Routing::ListChannels, _) => to(Target::Home).merged(visible),
        (Routing::ListShardChannels, _) => Plan::several(for_every_primary(call, call.args)).merged(visible),
        (Routing::CountShardSubscribers, [_, _, first, others @ ..]) => {
            if others.iter().any(|name| redis.slot_of(name) != redis.slot_of(first)) {
                return Err(CROSS_SLOT);
            }
            to(Target::Slot(redis.slot_of(first)))
        }
        _ => to(Target::Home),
    })
}
