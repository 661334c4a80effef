//! Where a command runs, from its row and its keys.

use std::collections::BTreeMap;

use bytes::Bytes;
use tidewall_resp::{Protocol, Reply, parse_integer};
use tidewall_spec::{ANY_KEY, Merge as MergeKind, PARTIAL, PRELOADS, Routing};
use tidewall_upstream::{
    LARGE, PipelineMode, Role, SharedRedis, Target, UpstreamRequest, encode_reply, encode_request,
};

use super::leases::{self, PostWriteHook};
use super::twins::{self, SecondTry};
use super::{keyspace, libraries, pubsub, scripts};
use crate::exec::access;
use crate::exec::call::{Call, word};
use crate::exec::execute::refuse_partial_write;
use crate::exec::fail::{Done, Fail, quoted};

pub(super) const CROSS_SLOT: Fail = Fail::fixed("CROSSSLOT Keys in request don't hash to the same slot");

/// The part of a command that runs on this node.
pub(super) enum LocalPart {
    Nothing,
    Whole,
    /// The same command with these arguments.
    Instead(Vec<Vec<u8>>),
}

/// Makes one reply of the local one, which may be empty, and the requests', which may be errors.
pub(super) type Merge<'s> = Box<dyn FnOnce(Reply, Vec<Vec<u8>>) -> Vec<u8> + Send + 's>;

pub(super) struct Plan<'s> {
    pub local_part: LocalPart,
    pub requests: Vec<UpstreamRequest>,
    /// Without it, the command's reply is the first error, or else the first request's reply.
    pub merge: Option<Merge<'s>>,
    pub post_write_hooks: Vec<PostWriteHook>,
    pub second_try: Option<Box<SecondTry>>,
    pub mode: PipelineMode,
}

impl<'s> Plan<'s> {
    pub(super) fn one(request: UpstreamRequest) -> Self {
        let mode =
            if request.role == Role::Blocks { PipelineMode::Blocking } else { PipelineMode::Pipelined };
        Self { mode, ..Self::several(vec![request]) }
    }

    pub(super) fn several(requests: Vec<UpstreamRequest>) -> Self {
        // A request for a whole server has no slot queue to keep it in order with those that are redirected.
        let is_alone = requests.iter().any(|request| matches!(request.target, Target::Server(_)));
        let mode = if is_alone { PipelineMode::Exclusive } else { PipelineMode::Pipelined };
        Self {
            local_part: LocalPart::Nothing,
            requests,
            merge: None,
            post_write_hooks: Vec::new(),
            second_try: None,
            mode,
        }
    }

    pub(super) fn and(self, local_part: LocalPart) -> Self {
        Self { local_part, ..self }
    }

    /// `merge` is given no error. If there is one, the first is the command's reply.
    pub(super) fn merged(self, merge: impl FnOnce(Reply, &[Reply]) -> Vec<u8> + Send + 's) -> Self {
        let merge = move |local: Reply, responses: Vec<Vec<u8>>| {
            let replies: Vec<_> = responses.iter().map(|response| Reply(response)).collect();
            if replies.iter().any(|reply| reply.error().is_some()) {
                return first_failure_or_reply(responses);
            }
            merge(local, &replies)
        };
        Self { merge: Some(Box::new(merge)), ..self }
    }

    /// For a plan with no local part.
    pub(super) fn merged_with_errors(self, merge: impl FnOnce(Vec<Vec<u8>>) -> Vec<u8> + Send + 's) -> Self {
        Self { merge: Some(Box::new(|_, responses| merge(responses))), ..self }
    }
}

/// The command's reply.
pub(super) fn merge_replies(merge: Option<Merge>, local: Reply, responses: Vec<Vec<u8>>) -> Vec<u8> {
    match merge {
        _ if local.error().is_some() => local.0.into(),
        Some(merge) => merge(local, responses),
        None => first_failure_or_reply(responses),
    }
}

pub(super) fn first_failure_or_reply(mut responses: Vec<Vec<u8>>) -> Vec<u8> {
    let failed = responses.iter().position(|response| Reply(response).error().is_some());
    responses.swap_remove(failed.unwrap_or(0))
}

pub(super) fn sum(local: Reply, responses: &[Reply]) -> Vec<u8> {
    let total: i64 = responses.iter().chain([&local]).filter_map(|response| response.integer()).sum();
    encode_reply(Protocol::Resp2, |out| out.integer(total))
}

pub(super) fn array_of(items: &[Reply]) -> Vec<u8> {
    encode_reply(Protocol::Resp2, |out| {
        out.reserve(24 + items.iter().map(|item| item.0.len()).sum::<usize>());
        out.array(items.len());
        for item in items {
            out.raw(item.0);
        }
    })
}

/// With none known, it gives a target at which requests fail.
pub(super) fn primaries(redis: &SharedRedis) -> Vec<Target> {
    let topology = redis.topology();
    if !redis.is_cluster || topology.primary_count() == 0 {
        return vec![Target::Home];
    }
    topology.addresses().cloned().map(Target::Server).collect()
}

pub(super) fn for_every_primary<A: AsRef<[u8]>>(call: &Call, args: &[A]) -> Vec<UpstreamRequest> {
    let request = call.request(Target::Home, args);
    primaries(call.redis()).into_iter().map(|target| UpstreamRequest { target, ..request.clone() }).collect()
}

/// Whether it names keys, and they are all of sources that have an origin.
pub(super) fn is_all_local(call: &Call) -> bool {
    !call.keys.is_empty() && (0..call.keys.len()).all(|index| call.is_local(index))
}

/// Gives nothing for a command that runs wholly on this node. It changes nothing.
pub(super) fn of<'s>(call: &Call<'_, 's>) -> Result<Option<Plan<'s>>, Fail> {
    if is_all_local(call) {
        return Ok(None);
    }
    let copy: usize = call.args.iter().map(|argument| argument.len() + 16).sum();
    if copy > LARGE {
        call.server.make_buffer_room(&call.connection.client, copy)?;
    }
    if call.command.has(PRELOADS) {
        access::check_shared_script(call)?;
    }
    if call.command.has(ANY_KEY) && call.command.routing == Routing::ByKeys {
        check_every_argument(call)?;
    }
    if !call.keys.is_empty() {
        return with_keys(call).map(Some);
    }
    let is_cluster = call.redis().is_cluster;
    let not_in_cluster = || {
        Fail::new(format!("ERR {} is not allowed in cluster mode", call.command.name.to_ascii_uppercase()))
    };
    // No arm takes the rest, so that a new kind of routing does not compile until it has a plan.
    Ok(Some(match call.command.routing {
        Routing::Select if is_cluster && parse_integer(call.args[1]).is_some_and(|db| db != 0) => {
            return Err(not_in_cluster());
        }
        Routing::SwapDatabases | Routing::WaitForReplicas if is_cluster => return Err(not_in_cluster()),
        Routing::Home | Routing::WaitForReplicas => whole(call, Target::Home),
        // The count of keys is 0, or one that Redis will refuse in its own words.
        Routing::ByKeys
        | Routing::Split(_)
        | Routing::LeasedRead
        | Routing::CachedScript
        | Routing::Function
        | Routing::Sort
        | Routing::Move
        | Routing::Copy
        | Routing::Watch => whole(call, Target::Home),
        Routing::CountKeys
        | Routing::ListKeys
        | Routing::ScanKeys
        | Routing::RandomKey
        | Routing::SwapDatabases
        | Routing::Flush => keyspace::plan(call)?,
        Routing::Explain | Routing::Invalidate => return keyspace::plan_for_source(call),
        Routing::Publish
        | Routing::PublishShard
        | Routing::ListChannels
        | Routing::ListShardChannels
        | Routing::CountShardSubscribers => pubsub::plan(call)?,
        Routing::LoadScript | Routing::FlushScripts | Routing::FindScripts => scripts::plan(call),
        Routing::Libraries(subcommand) => libraries::plan(call, subcommand),
        Routing::Local | Routing::Select => return Ok(None),
        // These are forwarded without a plan. Inside a transaction or script they run on this node.
        Routing::Info
        | Routing::Exec
        | Routing::Reset
        | Routing::Unblock
        | Routing::Tracking
        | Routing::Subscribe
        | Routing::SubscribePattern
        | Routing::SubscribeShard
        | Routing::Unsubscribe
        | Routing::UnsubscribePattern
        | Routing::UnsubscribeShard => return Ok(None),
    }))
}

/// For a command that goes to one place.
fn whole<'s>(call: &Call<'_, 's>, target: Target) -> Plan<'s> {
    let guarded = match call.command.routing {
        Routing::Function => twins::plan(call, &target),
        _ if call.command.has(PRELOADS) => scripts::plan_run(call, &target),
        _ => None,
    };
    guarded.unwrap_or_else(|| {
        let bytes = leases::with_jitter(call).map_or_else(|| encode_request(call.args), encode_request);
        Plan::one(request_for(call, target, bytes))
    })
}

/// The request that stands for the whole command.
pub(super) fn request_for(call: &Call, target: Target, bytes: Bytes) -> UpstreamRequest {
    let role = if call.command.may_block(call.args) { Role::Blocks } else { Role::Plain };
    let request = UpstreamRequest::new(target, call.connection_state(), bytes);
    UpstreamRequest { role, has_several_keys: call.keys.len() > 1, ..request }
}

pub(super) fn check_not_own(call: &Call, name: &[u8]) -> Done {
    if !call.redis().owns(name) {
        return Ok(());
    }
    let name = quoted(name);
    let prefix = &call.redis().prefix;
    Err(Fail::new(format!(
        "ERR '{name}' is reserved: names that begin with '{prefix}', the prefix of [shared], are Tidewall's own"
    )))
}

/// The indexes among the command's keys of those that are not local, by slot.
pub(super) fn shared_keys(call: &Call) -> Result<BTreeMap<u16, Vec<usize>>, Fail> {
    let mut by_slot = BTreeMap::<_, Vec<_>>::new();
    for (index, key) in call.keys.iter().enumerate().filter(|&(index, _)| !call.is_local(index)) {
        check_not_own(call, key.bytes())?;
        by_slot.entry(call.redis().slot_of(key.bytes())).or_default().push(index);
    }
    Ok(by_slot)
}

fn with_keys<'s>(call: &Call<'_, 's>) -> Result<Plan<'s>, Fail> {
    check_other_keys(call)?;
    let plan = if let [key] = call.keys {
        check_not_own(call, key.bytes())?;
        whole(call, Target::Slot(call.redis().slot_of(key.bytes())))
    } else {
        let by_slot = shared_keys(call)?;
        let source = (0..call.keys.len()).find_map(|index| call.source(index));
        match (by_slot.first_key_value(), source, call.command.routing) {
            (Some((&slot, _)), None, _) if by_slot.len() == 1 => whole(call, Target::Slot(slot)),
            (.., Routing::Split(merge)) => split(call, by_slot, merge)?,
            (_, None, _) => return Err(CROSS_SLOT),
            (_, Some(source), _) if call.command.has(PARTIAL) => {
                return Err(refuse_partial_write(call.command, source.name()));
            }
            (_, Some(source), _) => {
                return Err(Fail::new(format!(
                    "ERR {} cannot take both keys of source '{}', which each node keeps, and other keys, which \
                     are in the shared Redis",
                    call.command.name.to_ascii_uppercase(),
                    source.name()
                )));
            }
        }
    };
    Ok(Plan { post_write_hooks: leases::post_write_hooks(call), ..plan })
}

/// For a command whose keys may be anywhere among its arguments.
fn check_every_argument(call: &Call) -> Done {
    call.args[1..].iter().try_for_each(|name| match call.route_table.source_of(call.connection.db, name) {
        Some(source) => Err(refuse_partial_write(call.command, source.name())),
        None => check_not_own(call, name),
    })
}

/// Checks the keys that a command reaches without naming them in its own database.
fn check_other_keys(call: &Call) -> Done {
    let values_of = |from: usize, names: &'static [&[u8]]| {
        let pairs = call.args.get(from..).unwrap_or_default().windows(2);
        pairs.filter(move |pair| names.contains(&word(pair[0]).as_slice())).map(|pair| pair[1])
    };
    let (db, key) = match call.command.routing {
        Routing::Sort => {
            return values_of(2, &[b"by", b"get"]).try_for_each(|pattern| check_sort_pattern(call, pattern));
        }
        Routing::Move => (Some(call.args[2]), call.args[1]),
        Routing::Copy => (values_of(3, &[b"db"]).next_back(), call.args[2]),
        _ => return Ok(()),
    };
    let db = db.and_then(parse_integer).and_then(|db| usize::try_from(db).ok());
    match db.and_then(|db| call.route_table.source_of(db, key)) {
        Some(source) => Err(refuse_partial_write(call.command, source.name())),
        None => Ok(()),
    }
}

/// The shared Redis would read nil for each source key that a BY or GET pattern spells.
fn check_sort_pattern(call: &Call, pattern: &[u8]) -> Done {
    /// Each kind of placeholder takes one of these.
    const SAMPLES: [&[u8]; 2] = [b"1", b"00000000-0000-0000-0000-000000000000"];
    check_not_own(call, pattern)?;
    let Some(star) = memchr::memchr(b'*', pattern) else { return Ok(()) };
    let after = &pattern[star + 1..];
    let after = &after[..memchr::memmem::find(after, b"->").unwrap_or(after.len())];
    let source_of =
        |sample| call.route_table.source_of(call.connection.db, &[&pattern[..star], sample, after].concat());
    let Some(source) = SAMPLES.into_iter().find_map(source_of) else { return Ok(()) };
    Err(Fail::new(format!(
        "ERR '{}' names keys of source '{}', which a SORT in the shared Redis cannot reach; read them with MGET",
        quoted(pattern),
        source.name()
    )))
}

/// For the commands that are nothing but a list of keys, or of keys with values.
fn split<'s>(
    call: &Call<'_, 's>,
    by_slot: BTreeMap<u16, Vec<usize>>,
    merge: MergeKind,
) -> Result<Plan<'s>, Fail> {
    let step = usize::from(call.command.keys.step);
    if call.args.len() != 1 + step * call.keys.len() {
        return Err(Fail::arity(call.command.name));
    }
    let args_for = |keys: &[usize]| -> Vec<&[u8]> {
        let args = keys.iter().flat_map(|index| &call.args[1 + step * index..][..step]);
        call.args[..1].iter().chain(args).copied().collect()
    };
    let request = |(&slot, keys): (&u16, &Vec<usize>)| UpstreamRequest {
        has_several_keys: keys.len() > 1,
        ..call.request(Target::Slot(slot), args_for(keys))
    };
    let plan = Plan::several(by_slot.iter().map(request).collect());
    let local: Vec<_> = (0..call.keys.len()).filter(|&index| call.is_local(index)).collect();
    let local_part = match merge {
        _ if local.is_empty() => LocalPart::Nothing,
        // What is loaded for a command goes by the indexes of its keys.
        MergeKind::Values => LocalPart::Whole,
        _ => LocalPart::Instead(args_for(&local).into_iter().map(Vec::from).collect()),
    };
    let count = call.keys.len();
    let null = encode_reply(call.connection.protocol, |out| out.null());
    Ok(match merge {
        MergeKind::Status => plan.and(local_part),
        MergeKind::Values => plan.and(local_part).merged(move |local, responses| {
            let mut values: Vec<_> = local.items().collect();
            values.resize(count, Reply(&null));
            for (keys, response) in by_slot.values().zip(responses) {
                for (&index, value) in keys.iter().zip(response.items()) {
                    values[index] = value;
                }
            }
            array_of(&values)
        }),
        MergeKind::Sum => plan.and(local_part).merged(sum),
    })
}
