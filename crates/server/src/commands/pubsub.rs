//! Subscribing and publishing.

use tidewall_glob::Glob;
use tidewall_spec::Routing::Local;
use tidewall_spec::{FAST, MAY_WRITE, NO_SCRIPT, Routing, WHILE_SUBSCRIBED};

use crate::exec::call::Call;
use crate::exec::command::Handler::{Parent, Plain};
use crate::exec::command::{Command, row};
use crate::exec::fail::{Done, Fail};
use crate::state::events::channels::{Name, Topic, cost};

#[rustfmt::skip]
pub(crate) const COMMANDS: &[Command] = &[
    row("subscribe", -2, NO_SCRIPT | WHILE_SUBSCRIBED, Plain(|call| subscribe(call, Topic::Channel)), Routing::Subscribe, "Listens to channels."),
    row("psubscribe", -2, NO_SCRIPT | WHILE_SUBSCRIBED, Plain(|call| subscribe(call, Topic::Pattern)), Routing::SubscribePattern, "Listens to the channels that match patterns."),
    row("ssubscribe", -2, NO_SCRIPT | WHILE_SUBSCRIBED, Plain(|call| subscribe(call, Topic::Shard)), Routing::SubscribeShard, "Listens to shard channels."),
    row("unsubscribe", -1, NO_SCRIPT | WHILE_SUBSCRIBED, Plain(|call| unsubscribe(call, Topic::Channel)), Routing::Unsubscribe, "Leaves some channels, or all."),
    row("punsubscribe", -1, NO_SCRIPT | WHILE_SUBSCRIBED, Plain(|call| unsubscribe(call, Topic::Pattern)), Routing::UnsubscribePattern, "Leaves some patterns, or all."),
    row("sunsubscribe", -1, NO_SCRIPT | WHILE_SUBSCRIBED, Plain(|call| unsubscribe(call, Topic::Shard)), Routing::UnsubscribeShard, "Leaves some shard channels, or all."),
    row("publish", 3, FAST | MAY_WRITE, Plain(|call| publish(call, Topic::Channel)), Routing::Publish, "Sends a message to a channel."),
    row("spublish", 3, FAST | MAY_WRITE, Plain(|call| publish(call, Topic::Shard)), Routing::PublishShard, "Sends a message to a shard channel."),
    row("pubsub", -2, 0, Parent(SUBCOMMANDS, None), Local, "Describes the subscriptions."),
];

#[rustfmt::skip]
const SUBCOMMANDS: &[Command] = &[
    row("pubsub|channels", -2, 0, Plain(|call| list(call, Topic::Channel)), Routing::ListChannels, "Lists the channels that have subscribers."),
    row("pubsub|shardchannels", -2, 0, Plain(|call| list(call, Topic::Shard)), Routing::ListShardChannels, "Lists the shard channels that have subscribers."),
    row("pubsub|numsub", -2, 0, Plain(|call| numsub(call, Topic::Channel)), Routing::Home, "Counts the subscribers of channels."),
    row("pubsub|shardnumsub", -2, 0, Plain(|call| numsub(call, Topic::Shard)), Routing::CountShardSubscribers, "Counts the subscribers of shard channels."),
    row("pubsub|numpat", 2, 0, Plain(numpat), Routing::Home, "Counts the patterns that have subscribers."),
];

fn subscribe(call: &mut Call, topic: Topic) -> Done {
    if topic == Topic::Shard && call.connection.is_atomic() {
        return Err(Fail::fixed("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client"));
    }
    let server = call.server;
    let names = &call.args[1..];
    if topic == Topic::Pattern {
        names.iter().try_for_each(|name| Glob::new(name).map(drop)).map_err(Fail::fixed)?;
    }
    let channels = &server.observed.events.channels;
    let bytes = names.iter().map(|name| cost(name)).sum();
    // Closing a greedy client frees its buffers, so the other half is kept for those.
    if channels.memory() + bytes > server.clients_share() / 2 {
        return Err(Fail::fixed("OOM subscriptions have filled their share of 'maxmemory'"));
    }
    server.find_buffer_room(&call.connection.client, bytes)?;
    call.connection.register(server);
    for name in names {
        let counts = channels.add(&call.connection.client, topic, name, server.budget());
        set_counts(call, counts);
        confirm(call, topic, Some(name), counts);
    }
    Ok(())
}

fn unsubscribe(call: &mut Call, topic: Topic) -> Done {
    let channels = &call.server.observed.events.channels;
    let id = call.connection.client.id;
    let names = match &call.args[1..] {
        [] => channels.held_by(id, topic),
        names => names.iter().map(|&name| Name::from(name)).collect(),
    };
    if names.is_empty() {
        let counts = call.connection.client.profile.lock().subscriptions;
        confirm(call, topic, None, counts);
    }
    for name in names {
        let counts = channels.remove(id, topic, &name);
        set_counts(call, counts);
        deliver_first(call);
        confirm(call, topic, Some(&name), counts);
    }
    Ok(())
}

/// Ends every subscription, with no confirmation.
pub(super) fn leave_all(call: &mut Call) {
    call.server.observed.events.channels.remove_all(call.connection.client.id);
    set_counts(call, [0; 3]);
    deliver_first(call);
}

/// A message that came after the end of its subscription would be taken for the next reply.
fn deliver_first(call: &mut Call) {
    if !call.connection.is_atomic() {
        call.connection.client.inbox.deliver(call.out);
    }
}

fn set_counts(call: &mut Call, counts: [usize; 3]) {
    call.connection.client.profile.lock().subscriptions = counts;
    call.connection.is_subscribed = counts != [0; 3];
}

fn confirm(call: &mut Call, topic: Topic, name: Option<&[u8]>, [channels, patterns, shards]: [usize; 3]) {
    call.out.push(3);
    call.out.bulk(call.command.name);
    match name {
        Some(name) => call.out.bulk(name),
        None => call.out.null(),
    }
    call.out.integer(if topic == Topic::Shard { shards } else { channels + patterns });
}

fn publish(call: &mut Call, topic: Topic) -> Done {
    call.out.integer(call.server.observed.events.channels.publish(topic, call.args[1], call.args[2]));
    Ok(())
}

fn list(call: &mut Call, topic: Topic) -> Done {
    let mut names = call.server.observed.events.channels.names(topic);
    match call.args[2..] {
        [] => {}
        [pattern] => {
            let pattern = Glob::new(pattern).map_err(Fail::fixed)?;
            names.retain(|name| pattern.matches(name));
        }
        _ => {
            return Err(Fail::new(format!(
                "ERR unknown subcommand or wrong number of arguments for '{}'. Try PUBSUB HELP.",
                String::from_utf8_lossy(call.args[1])
            )));
        }
    }
    call.out.array(names.len());
    for name in names.iter() {
        call.out.bulk(name);
    }
    Ok(())
}

fn numsub(call: &mut Call, topic: Topic) -> Done {
    call.out.array(2 * (call.args.len() - 2));
    for name in &call.args[2..] {
        call.out.bulk(name);
        call.out.integer(call.server.observed.events.channels.count_subscribers(topic, name));
    }
    Ok(())
}

fn numpat(call: &mut Call) -> Done {
    call.out.integer(call.server.observed.events.channels.count_names(Topic::Pattern));
    Ok(())
}
