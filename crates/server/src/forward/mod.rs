//! Forwarding. On a node of a fleet, only the keys of sources that have an origin are answered here. Every other
//! key, and every channel, lives in the shared Redis.
//!
//! A command passes its checks as on a lone node. Its [`plan`] then says what runs here and which errands go there.
//! The client's [`upstream`] carries those over lines of its own, and its [`relay`] keeps the replies in order.

mod errand;
mod fleet;
mod keyspace;
mod leases;
mod line;
mod plan;
mod pubsub;
mod relay;
mod routing;
mod scripts;
mod survey;
mod transaction;
mod upstream;
mod wire;

use std::sync::Arc;

use tidewall_resp::Reply;
use tidewall_spec::{Routing, SUBSCRIBES, WRITE};

use self::errand::{Errand, Manner, Target, request};
pub(crate) use self::fleet::{Address, Fleet};
pub use self::fleet::{Backend, Coming, Duplex, Slots};
use self::plan::{Here, Plan};
use self::relay::Pace;
pub(crate) use self::relay::Relay;
use crate::exec::call::Call;
use crate::exec::connection::Forwarder;
use crate::exec::execute::handle_here;
use crate::exec::fail::{Done, Fail};
use crate::exec::wait::{Resume, Wait};
use crate::state::server::Server;

impl Server {
    /// Makes this a node of a fleet. Call it on a runtime, before any client connects. `prefix` begins Tidewall's
    /// own keys and channels, and has no brace or glob character.
    pub fn forward_to(self: &Arc<Self>, backend: impl Backend, prefix: &str) {
        assert!(self.fleet.set(Fleet::new(Box::new(backend), prefix.into())).is_ok(), "a node has one fleet");
        tokio::spawn(survey::keep_watch(Arc::clone(self)));
    }
}

impl<'s> Call<'_, 's> {
    fn relay(&mut self) -> &mut Relay<'s> {
        self.connection.relay.as_mut().expect("the node is in a fleet")
    }

    fn fleet(&self) -> &'s Fleet {
        self.server.fleet.get().expect("the node is in a fleet")
    }

    fn errand<A: AsRef<[u8]>>(&self, to: Target, args: impl AsRef<[A]>) -> Errand {
        Errand::new(to, self.manner(), request(args))
    }

    fn manner(&self) -> Manner {
        let connection = &self.connection;
        Manner { db: connection.db, protocol: connection.protocol, caching: connection.tracking.caching() }
    }

    /// Waits until the command may go to the shared Redis: with `must_lead`, until all before it are answered.
    fn take_turn(&mut self, must_lead: bool) -> Done {
        let fleet = self.fleet();
        self.relay().has_map = self.relay().has_map || fleet.map().is_surveyed();
        if !self.relay().has_map {
            let mut map = fleet.map.subscribe();
            let surveyed = async move {
                let _ = map.wait_for(|map| map.is_surveyed()).await;
                Resume::Again
            };
            return Err(Wait::on(surveyed).into());
        }
        if must_lead && self.relay().stall() { Err(Wait::EarlierReplies.into()) } else { Ok(()) }
    }

    /// Makes `reply` the command's reply.
    fn owe(&mut self, pace: Pace, reply: impl Future<Output = Vec<u8>> + Send + 's) {
        self.relay().set_forwarded(Box::pin(reply), pace);
        // It stands in for the reply, so that CLIENT REPLY can take it away.
        self.out.ok();
    }

    /// Runs the command's handler, and takes its reply back. Gives nothing if it must run again with more room.
    fn reply_here(&mut self) -> Result<Option<Vec<u8>>, Fail> {
        let mark = self.out.mark();
        here(self)?;
        Ok(self.out.overflow(mark).is_none().then(|| self.out.split_off(mark)))
    }
}

pub(crate) static FORWARDER: Forwarder = Forwarder { handle, check_queued };

#[inline(never)]
fn here(call: &mut Call) -> Done {
    handle_here(call)
}

/// Stands in for the handler of every other command.
#[inline(never)]
fn handle(call: &mut Call) -> Done {
    if call.connection.is_atomic() {
        if call.connection.script.is_some() && plan::of(call)?.is_some() {
            return Err(Fail::fixed(
                "ERR a script whose keys are all a source's runs on one node, and cannot reach the other keys or \
                 the channels, which are in the shared Redis",
            ));
        }
        return here(call);
    }
    leases::interrupt(call);
    match call.command.routing {
        Routing::LeasedRead if call.lease_source(0).is_some() => leases::get(call),
        Routing::Exec => transaction::exec(call),
        Routing::Watch => transaction::watch(call),
        Routing::Info => keyspace::info(call),
        Routing::Reset => reset(call),
        Routing::Unblock => unblock(call),
        Routing::Tracking => track(call),
        _ if call.command.has(SUBSCRIBES) => pubsub::change_subscriptions(call),
        _ => match plan::of(call)? {
            Some(plan) => carry_out(call, plan),
            None => scripts::seek(call).and_then(|()| here(call)),
        },
    }
}

/// Checks a command that is about to be queued in a transaction.
fn check_queued(call: &mut Call) -> Done {
    match plan::of(call)? {
        Some(plan) => transaction::check(call, &plan),
        None if call.command.has(SUBSCRIBES) => {
            Err(Fail::fixed("ERR subscriptions cannot change inside a transaction on a node of a fleet"))
        }
        None => scripts::seek(call),
    }
}

fn carry_out<'s>(call: &mut Call<'_, 's>, plan: Plan<'s>) -> Done {
    // Whoever hears of this command must find the client's earlier invalidations done. More of those need not wait.
    let invalidates = call.command.has(WRITE) && !matches!(plan.here, Here::Nothing);
    let must_lead = plan.pace == Pace::Alone || call.relay().is_publishing() && !invalidates;
    call.take_turn(must_lead)?;
    let local = match &plan.here {
        Here::Nothing => Some(Vec::new()),
        Here::Whole => call.reply_here()?,
        Here::Instead(args) => {
            let args: Vec<_> = args.iter().map(Vec::as_slice).collect();
            let command = call.command;
            call.context().call(command, &args, |call| call.reply_here())?
        }
    };
    let Some(local) = local else { return Ok(()) };
    let Plan { errands, merge, aftercare, pace, .. } = plan;
    let courier = call.relay().courier();
    let tickets: Vec<_> = errands.into_iter().map(|errand| courier.send(errand)).collect();
    let aftercare = leases::begin_aftercare(courier, aftercare);
    call.owe(pace, async move {
        let mut answers = Vec::with_capacity(tickets.len());
        for ticket in tickets {
            answers.push(ticket.await);
        }
        if let Some(aftercare) = aftercare {
            aftercare.await;
        }
        plan::conclude(merge, Reply(&local), answers)
    });
    Ok(())
}

fn reset(call: &mut Call) -> Done {
    if call.relay().stall() {
        return Err(Wait::EarlierReplies.into());
    }
    here(call)?;
    call.relay().hang_up();
    Ok(())
}

/// The client that waits is on this node, and its command in the shared Redis.
fn unblock(call: &mut Call) -> Done {
    let id = call.integer(2)? as u64;
    let client = call.server.clients.list().into_iter().find(|client| client.id == id);
    let Some((address, id)) = client.and_then(|client| client.blocked_at.lock().clone()) else {
        return here(call);
    };
    let id = id.to_string();
    let args = [&call.args[..2], &[id.as_bytes()], &call.args[3..]].concat();
    carry_out(call, Plan::one(call.errand(Target::Server(address), args)))
}

/// Broadcasts must have begun by the reply. If the tier is down, they begin when it is back.
fn track(call: &mut Call) -> Done {
    call.take_turn(false)?;
    here(call)?;
    if call.relay().courier().lock().is_broadcasting() {
        let pings = plan::everywhere(call, &["ping"]);
        let tickets: Vec<_> = pings.into_iter().map(|ping| call.relay().courier().send(ping)).collect();
        // The handler's own reply stands in.
        let armed = async move {
            for ticket in tickets {
                ticket.await;
            }
            b"+OK\r\n".into()
        };
        call.relay().set_forwarded(Box::pin(armed), Pace::Pipelined);
    }
    Ok(())
}
