//! Waiting until every acknowledged commit has been reported.
//!
//! A round asks where the log ends, waits for the stream to get there, and then for loads to see what it brought.
//! A lookup may read later data than its change, and miss a key that a later change has moved. That change is nearer
//! to the key, and the next round waits for it. So a join of depth d takes at most d + 1 rounds.

use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::select;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use super::locator::{MOVED, NO_PRIMARY};
use super::primacy::Proof;
use super::servers::Servers;
use super::tracker::{State, Tracker};
use crate::sql::Fault;

/// A log that is being written is sent sooner than this.
const HURRY_AFTER: Duration = Duration::from_millis(1);

type Reply = oneshot::Sender<Result<(), Fault>>;

/// Takes requests to the task that follows the stream, which has the connections.
#[derive(Default)]
pub(super) struct Barriers(Mutex<Option<mpsc::UnboundedSender<Reply>>>);

impl Barriers {
    pub async fn request(&self) -> Result<(), Fault> {
        let (reply, answer) = oneshot::channel();
        // With no stream the request is dropped, which ends the wait.
        drop(self.0.lock().as_ref().map(move |requests| requests.send(reply)));
        answer.await.unwrap_or_else(|_| Err(Fault::Origin("the change stream is down".into())))
    }
}

impl<S: Servers> Tracker<'_, S> {
    pub(super) async fn answer_barriers(&self) -> Infallible {
        let (sender, mut requests) = mpsc::unbounded_channel();
        *self.positions.barriers.0.lock() = Some(sender);
        while let Some(mut reply) = requests.recv().await {
            if !reply.is_closed() {
                let outcome = self.pass(&mut reply).await;
                let _unless_abandoned = reply.send(outcome);
            }
        }
        std::future::pending().await
    }

    async fn pass(&self, reply: &mut Reply) -> Result<(), Fault> {
        if !self.servers().layout().has_primary {
            return Err(Fault::Origin(NO_PRIMARY.into()));
        }
        let began_at = Instant::now();
        let mut proof = self.seek_proof(began_at);
        let lookups = &self.positions.lookups;
        for round in 0.. {
            let submissions = self.state.lock().submissions;
            let was_idle = lookups.is_idle();
            self.pass_round(round, &mut proof, reply).await?;
            let had_no_lookup = was_idle && submissions == self.state.lock().submissions;
            if had_no_lookup || round >= lookups.greatest_depth() {
                break;
            }
            unless_abandoned(reply, lookups.drained()).await?;
        }
        unless_abandoned(reply, self.until_proven(proof, began_at)).await??;
        if self.have_loads_moved() { Err(Fault::Origin(MOVED.into())) } else { Ok(()) }
    }

    async fn pass_round(&self, round: usize, proof: &mut Proof, reply: &mut Reply) -> Result<(), Fault> {
        let servers = self.servers();
        let asked_at = Instant::now();
        let end = servers.log_end().await?;
        self.observe(end.view, asked_at);
        if end.is_read_only {
            *proof = Proof::Login;
        }
        if round == 0 {
            servers.until_ddl_is_noticed().await?;
        }

        let is_read =
            |state: &State<S>| state.position.as_ref().is_some_and(|reached| *reached >= end.position);
        if timeout(HURRY_AFTER, self.until(is_read)).await.is_err() {
            servers.hurry(&end.position).await?;
            unless_abandoned(reply, self.until(is_read)).await?;
        }
        self.state.lock().evidence.note_read(asked_at);
        let arrivals = self.state.lock().held.arrivals();
        unless_abandoned(reply, self.until(|state| state.held.has_passed(arrivals, asked_at))).await
    }
}

/// Only waits are given up. A question that was dropped would spoil its connection.
async fn unless_abandoned<T>(reply: &mut Reply, wait: impl Future<Output = T>) -> Result<T, Fault> {
    select! {
        biased;
        outcome = wait => Ok(outcome),
        () = reply.closed() => Err(Fault::TimedOut(Duration::ZERO)),
    }
}
