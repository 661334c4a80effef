//! Forwarding. On a node of a fleet, only the keys of sources that have an origin are answered here. Every other
//! key, and every channel, lives in the shared Redis.
//!
//! A command passes its checks as on a lone node. Its [`plan`] then says what runs here and which requests go there.
//! The client's [`Relay`] sends those over connections of its own, and keeps the replies in order.

mod functions;
mod guard;
mod keyspace;
mod leases;
mod libraries;
mod messages;
mod plan;
mod pubsub;
mod scripts;
mod transaction;
mod twins;
mod unknown;

use std::sync::Arc;

use tidewall_resp::Reply;
use tidewall_shield::internal::SharedLeases;
use tidewall_spec::{Libraries, Routing, SUBSCRIBES, WRITE};
use tidewall_upstream::{
    Backend, ConnectionState, PipelineMode, Relay, SharedRedis, Target, UpstreamHandle, UpstreamRequest,
    encode_request, monitor,
};

use self::plan::{LocalPart, Plan};
pub(crate) use self::unknown::ask_about;
use crate::exec::call::Call;
use crate::exec::connection::Forwarder;
use crate::exec::execute::handle_here;
use crate::exec::fail::{Done, Fail};
use crate::exec::wait::{Resume, Wait};
use crate::state::fleet::{Fleet, UnsentHook};
use crate::state::server::Server;

impl Server {
    /// Makes this a node of a fleet. Call it on a runtime, before any client connects. `prefix` begins Tidewall's
    /// own keys and channels, and has no brace or glob character. `note_unsent` is awaited before a client is told
    /// that its change is yet to reach the other nodes.
    pub fn forward_to(self: &Arc<Self>, backend: impl Backend, prefix: &str, note_unsent: UnsentHook) {
        let redis = Arc::new(SharedRedis::new(Box::new(backend), prefix.into()));
        let leases = SharedLeases::new(prefix, redis.channel(), messages::LEASE_ENDED);
        let fleet = Fleet::new(Arc::clone(&redis), leases, note_unsent);
        assert!(self.fleet.set(fleet).is_ok(), "a node has one fleet");
        tokio::spawn(monitor(redis, self.clone()));
    }
}

/// When a command may be sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    /// At once, behind the client's earlier commands.
    Pipelined,
    /// Only when all of the client's earlier commands have been answered.
    AfterEarlierReplies,
}

impl<'s> Call<'_, 's> {
    fn relay(&mut self) -> &mut Relay<'s> {
        self.connection.relay.as_mut().expect("the node is in a fleet")
    }

    fn upstream(&mut self) -> &UpstreamHandle<'s> {
        self.relay().upstream()
    }

    fn fleet(&self) -> &'s Fleet {
        self.server.fleet()
    }

    fn redis(&self) -> &'s SharedRedis {
        &self.fleet().redis
    }

    fn request<A: AsRef<[u8]>>(&self, target: Target, args: impl AsRef<[A]>) -> UpstreamRequest {
        UpstreamRequest::new(target, self.connection_state(), encode_request(args))
    }

    fn connection_state(&self) -> ConnectionState {
        let connection = &self.connection;
        ConnectionState {
            db: connection.db,
            protocol: connection.protocol,
            caching: connection.tracking.caching(),
        }
    }

    /// Makes the command wait and run again, unless it may go to the shared Redis now.
    fn wait_to_forward(&mut self, order: Order) -> Done {
        let fleet = self.fleet();
        let relay = self.relay();
        relay.has_topology = relay.has_topology || fleet.redis.topology().is_known();
        if !relay.has_topology {
            let redis = Arc::clone(&fleet.redis);
            let known = async move {
                redis.topology_known().await;
                Resume::Again
            };
            return Err(Wait::on(known).into());
        }
        if order == Order::AfterEarlierReplies && relay.stall() {
            return Err(Wait::EarlierReplies.into());
        }
        Ok(())
    }

    /// Makes `reply` the command's reply.
    fn defer_reply(&mut self, mode: PipelineMode, reply: impl Future<Output = Vec<u8>> + Send + 's) {
        self.relay().set_forwarded(Box::pin(reply), mode);
        // A placeholder. If CLIENT REPLY removes it, the relay drops the real reply too.
        self.out.ok();
    }

    /// Runs the command's handler, and takes its reply back. Gives nothing if it must run again with more room.
    fn local_reply(&mut self) -> Result<Option<Vec<u8>>, Fail> {
        let mark = self.out.mark();
        run_locally(self)?;
        Ok(self.out.overflow(mark).is_none().then(|| self.out.split_off(mark)))
    }
}

pub(crate) static FORWARDER: Forwarder = Forwarder { handle, check_queued };

#[inline(never)]
fn run_locally(call: &mut Call) -> Done {
    handle_here(call)
}

/// Runs in place of the handler of every command but a read of one source key.
#[inline(never)]
fn handle(call: &mut Call) -> Done {
    if call.connection.is_atomic() {
        if call.connection.script.is_some() && plan::of(call)?.is_some() {
            return Err(Fail::fixed(
                "ERR a script whose keys are all a source's runs on one node, and cannot reach the other keys or \
                 the channels, which are in the shared Redis",
            ));
        }
        return run_locally(call);
    }
    leases::interrupt(call);
    leases::note_forwarded(call);
    match call.command.routing {
        Routing::LeasedRead if call.lease_source(0).is_some() => leases::get(call),
        Routing::Exec => transaction::exec(call),
        Routing::Watch => transaction::watch(call),
        Routing::Info => keyspace::info(call),
        Routing::Reset => reset(call),
        Routing::Unblock => unblock(call),
        Routing::Tracking => track(call),
        _ if call.command.has(SUBSCRIBES) => pubsub::change_subscriptions(call),
        Routing::Function if plan::is_all_local(call) => functions::with_library(call, run_locally),
        _ => {
            prepare(call)?;
            match plan::of(call)? {
                Some(plan) => execute_plan(call, plan),
                None => run_locally(call),
            }
        }
    }
}

/// Finds out what the plan of a command on scripts or functions needs to know.
fn prepare(call: &mut Call) -> Done {
    match call.command.routing {
        Routing::Function if !plan::is_all_local(call) => twins::prepare(call),
        Routing::Libraries(Libraries::Remove) => {
            call.fleet().guarded_functions.lock().clear();
            Ok(())
        }
        _ => scripts::prepare(call),
    }
}

/// Checks a command that is about to be queued in a transaction.
fn check_queued(call: &mut Call) -> Done {
    prepare(call)?;
    match plan::of(call)? {
        Some(plan) => transaction::check(call, &plan),
        None if call.command.has(SUBSCRIBES) => {
            Err(Fail::fixed("ERR subscriptions cannot change inside a transaction on a node of a fleet"))
        }
        None if call.command.routing == Routing::Function => functions::with_library(call, |_| Ok(())),
        None => Ok(()),
    }
}

fn execute_plan<'s>(call: &mut Call<'_, 's>, plan: Plan<'s>) -> Done {
    // Whoever sees this command's effect must find the client's earlier invalidations done. Another invalidation
    // need not wait.
    let invalidates = call.command.has(WRITE) && !matches!(plan.local_part, LocalPart::Nothing);
    let must_be_first = plan.mode == PipelineMode::Exclusive || call.relay().is_publishing() && !invalidates;
    let order = if must_be_first { Order::AfterEarlierReplies } else { Order::Pipelined };
    call.wait_to_forward(order)?;
    let local = match &plan.local_part {
        LocalPart::Nothing => Some(Vec::new()),
        LocalPart::Whole => call.local_reply()?,
        LocalPart::Instead(args) => {
            let args: Vec<_> = args.iter().map(Vec::as_slice).collect();
            let command = call.command;
            call.context().call(command, &args, |call| call.local_reply())?
        }
    };
    let Some(local) = local else { return Ok(()) };
    let Plan { requests, merge, post_write_hooks, second_try, mode, .. } = plan;
    let server = call.server;
    let fleet = call.fleet();
    let upstream = call.upstream();
    let pending_responses: Vec<_> = requests.into_iter().map(|request| upstream.send(request)).collect();
    let second_try = second_try.map(|second_try| (second_try, upstream.clone(), upstream.requests_sent()));
    let hooks = leases::start_hooks(fleet, upstream, post_write_hooks);
    call.defer_reply(mode, async move {
        let mut responses = Vec::with_capacity(pending_responses.len());
        for pending in pending_responses {
            responses.push(pending.await);
        }
        if let Some((second_try, upstream, sent)) = second_try {
            let response = responses.remove(0);
            responses.push(Box::pin(second_try.follow(server, &upstream, sent, response)).await);
        }
        if let Some(hooks) = hooks {
            hooks.await;
        }
        plan::merge_replies(merge, Reply(&local), responses)
    });
    Ok(())
}

fn reset(call: &mut Call) -> Done {
    if call.relay().stall() {
        return Err(Wait::EarlierReplies.into());
    }
    run_locally(call)?;
    call.relay().disconnect();
    Ok(())
}

/// The client that waits is on this node, and its command in the shared Redis.
fn unblock(call: &mut Call) -> Done {
    let id = call.integer(2)? as u64;
    let client = call.server.clients.list().into_iter().find(|client| client.id == id);
    let Some((address, id)) = client.and_then(|client| client.blocked_at.lock().clone()) else {
        return run_locally(call);
    };
    let id = id.to_string();
    let args = [&call.args[..2], &[id.as_bytes()], &call.args[3..]].concat();
    execute_plan(call, Plan::one(call.request(Target::Server(address), args)))
}

/// Broadcasts must have begun by the reply. If the tier is down, they begin when it is back.
fn track(call: &mut Call) -> Done {
    call.wait_to_forward(Order::Pipelined)?;
    run_locally(call)?;
    if call.upstream().is_broadcasting() {
        let pings = plan::for_every_primary(call, &["ping"]);
        let pending_responses: Vec<_> = pings.into_iter().map(|ping| call.upstream().send(ping)).collect();
        // The handler's own reply is the placeholder.
        let registered = async move {
            for pending in pending_responses {
                pending.await;
            }
            b"+OK\r\n".into()
        };
        call.relay().set_forwarded(Box::pin(registered), PipelineMode::Pipelined);
    }
    Ok(())
}
