//! A barrier across the fleet.
//!
//! A node that has passed its own barrier asks the others to pass theirs. The question goes through the outbox, so the
//! tier has that node's removals by then. When it comes back, the [roster](super::roster) says who must answer: a node
//! that subscribes later empties its memory anyway. One that stays silent is waited for until its trust has ended.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::link::Session;
use super::message::{Message, Notice};
use super::roster::{Roster, UNHEARD};
use super::{Fleet, Member};
use crate::api::random_token;
use crate::barrier::{Barrier, Passage};
use crate::stream::Channel;

/// What a barrier may take once this node knows all the others.
const TIME_TO_ASK: Duration = Duration::from_millis(250);
const LONGEST_CAUSE: usize = 400;

#[derive(Default)]
pub(super) struct Questions {
    open: Mutex<HashMap<u128, watch::Sender<Answers>>>,
    /// Present while there is a subscription.
    session: Mutex<Option<SessionState>>,
    /// About the last session that was heard, once it has ended and until the other nodes have been told.
    ended: Mutex<Option<Notice>>,
}

#[derive(Clone, Copy)]
struct SessionState {
    id: u128,
    roster_incomplete_until: Option<Instant>,
}

#[derive(Default)]
struct Answers {
    /// Who must answer, and when each one's trust ends. It is present once the question has come back.
    awaited: Option<Vec<(u128, Instant)>>,
    passed: HashSet<u128>,
    failure: Option<Arc<str>>,
}

impl Answers {
    fn outcome(&self) -> Option<Passage> {
        match &self.failure {
            Some(cause) => Some(Err(Arc::clone(cause))),
            None => (self.awaited.is_some() && self.last_lapse().is_none()).then_some(Ok(())),
        }
    }

    /// When the trust of all that have not answered will have ended.
    fn last_lapse(&self) -> Option<Instant> {
        let silent = self.awaited.iter().flatten().filter(|(node, _)| !self.passed.contains(node));
        silent.map(|&(_, lapse)| lapse).max()
    }
}

/// One of this node's questions, until it is dropped.
struct OpenQuestion<'a> {
    id: u128,
    questions: &'a Questions,
    answers: watch::Sender<Answers>,
}

impl OpenQuestion<'_> {
    /// Gives nothing once the trust of all that have not answered has ended.
    async fn until_answered_or_lapsed(&self) -> Option<Passage> {
        let mut answers = self.answers.subscribe();
        loop {
            if let Some(outcome) = answers.borrow_and_update().outcome() {
                return Some(outcome);
            }
            let lapse = answers.borrow().last_lapse();
            // It cannot fail, since `self` holds the sender.
            let _ = match lapse {
                Some(lapse) => timeout_at(lapse, answers.changed()).await.ok()?,
                None => answers.changed().await,
            };
        }
    }
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        self.questions.open.lock().remove(&self.id);
    }
}

impl Questions {
    fn ask(&self) -> OpenQuestion<'_> {
        let question =
            OpenQuestion { id: random_token(), questions: self, answers: watch::Sender::default() };
        self.open.lock().insert(question.id, question.answers.clone());
        question
    }

    fn update(&self, question: u128, update: impl FnOnce(&mut Answers)) {
        if let Some(answers) = self.open.lock().get(&question) {
            answers.send_modify(update);
        }
    }

    fn update_all(&self, update: impl Fn(&mut Answers)) {
        for answers in self.open.lock().values() {
            answers.send_modify(&update);
        }
    }
}

impl Fleet {
    /// Returns when every other node that trusts its memory has passed a barrier for these sources of the origin.
    pub(crate) async fn sync_others(&self, origin: &str, sources: Vec<String>, limit: Duration) -> Passage {
        // Opened first, so that a loss of the link after the check fails it.
        let question = self.questions.ask();
        if !self.is_up() {
            let cause = self.progress.borrow().failure().map_or("it is connecting".into(), |e| e.to_string());
            return Err(format!("the shared tier is down: {cause}").into());
        }
        let notice = Notice::SyncAsked { question: question.id, origin: origin.into(), sources };
        let asking = async {
            // A silent node may have been heard since the question came back, which only the next echo can tell.
            loop {
                question.answers.send_modify(|answers| answers.awaited = None);
                self.outbox.push_notice(notice.clone());
                if let Some(outcome) = question.until_answered_or_lapsed().await {
                    return outcome;
                }
            }
        };
        let silent = |_| Err(format!("another node did not pass the barrier within {limit:?}").into());
        timeout_at(self.sync_deadline(Instant::now() + limit), asking).await.unwrap_or_else(silent)
    }

    /// No barrier can pass until this node knows the others, so one that is wanted that early may take longer.
    pub(crate) fn sync_deadline(&self, usual: Instant) -> Instant {
        let until = self.questions.session.lock().and_then(|session| session.roster_incomplete_until);
        until.map_or(usual, |until| usual.max(until + TIME_TO_ASK))
    }

    /// Call it before the link is marked as down.
    pub(super) fn end_sync_session(&self) {
        let session = self.questions.session.lock().take();
        if self.is_up() {
            let last_number = Some(self.last_published.load(Relaxed));
            *self.questions.ended.lock() =
                session.map(|session| Notice::Left { node: session.id, last_number });
        }
    }

    /// Call it after the link is marked as down.
    pub(super) fn fail_questions(&self) {
        self.questions.update_all(|answers| answers.failure = Some("the shared tier was lost".into()));
    }

    /// Spares the other nodes the wait for this node's last session, whose memory is no longer trusted.
    pub(super) fn announce_ended_session(&self) {
        if let Some(notice) = self.questions.ended.lock().take() {
            self.outbox.push_notice(notice);
        }
    }

    /// This node stops trusting its memory, and tells the others that they need not wait for it.
    pub(crate) fn leave(&self) {
        let Some(session) = self.questions.session.lock().filter(|_| self.is_up()) else { return };
        for member in self.members() {
            member.stream.mark_down(Channel::Fleet);
        }
        self.outbox.push_notice(Notice::Left { node: session.id, last_number: None });
    }
}

/// One subscription's part in barriers: it keeps the roster, collects answers, and gives its own.
pub(super) struct SyncListener<'a> {
    fleet: &'a Fleet,
    own_id: u128,
    roster: Roster,
    answering: JoinSet<()>,
}

impl<'a> SyncListener<'a> {
    pub(super) fn new(fleet: &'a Fleet, session: &Session) -> Self {
        let roster = Roster::new(session.began);
        let listener = Self { fleet, own_id: session.id, roster, answering: JoinSet::new() };
        listener.share_session_state();
        listener
    }

    fn share_session_state(&self) {
        let state = SessionState { id: self.own_id, roster_incomplete_until: self.roster.incomplete_until() };
        *self.fleet.questions.session.lock() = Some(state);
    }

    pub(super) fn on_own_message(&mut self, message: &Message, sent_at: Instant) {
        self.roster.forget_lapsed(sent_at);
        for notice in &message.notices {
            if let Notice::SyncAsked { question, .. } = notice {
                let awaited = self.roster.trusting().filter(|&(node, _)| node != self.own_id).collect();
                self.fleet.questions.update(*question, |answers| answers.awaited = Some(awaited));
            }
        }
    }

    pub(super) fn on_other_message(&mut self, message: &Message) {
        self.roster.on_heard(message.sender);
        let fleet = self.fleet;
        if message.number == 1 {
            fleet.outbox.push_notice(Notice::Roster { to: message.sender, nodes: self.roster.to_list() });
        }
        for notice in &message.notices {
            match notice {
                Notice::SyncAsked { question, origin, sources } => self.answer(*question, origin, sources),
                Notice::Synced { question, failure } => fleet.questions.update(*question, |answers| {
                    match failure {
                        None => _ = answers.passed.insert(message.sender),
                        Some(cause) => answers.failure = Some(format!("on another node: {cause}").into()),
                    };
                }),
                Notice::Roster { to, nodes } if *to == self.own_id => self.take_roster(nodes),
                Notice::Left { node, .. } => {
                    self.roster.on_left(*node);
                    fleet.questions.update_all(|answers| _ = answers.passed.insert(*node));
                }
                _ => {}
            }
        }
    }

    /// A question that has come back already must now wait for the same nodes as a new one would.
    fn take_roster(&mut self, nodes: &[(u128, u32)]) {
        self.roster.merge(nodes);
        self.share_session_state();
        let trusting: Vec<_> = self.roster.trusting().filter(|&(node, _)| node != self.own_id).collect();
        self.fleet.questions.update_all(|answers| {
            if let Some(awaited) = &mut answers.awaited
                && awaited.iter().any(|&(node, _)| node == UNHEARD)
            {
                awaited.clone_from(&trusting);
            }
        });
    }

    fn answer(&mut self, question: u128, origin: &str, sources: &[String]) {
        while self.answering.try_join_next().is_some() {}
        let is_concerned = |member: &Arc<Member>| {
            sources.iter().any(|name| name == member.name())
                || member.lane.origin().name() == origin && member.stream.has_feed()
        };
        let members: Vec<_> = self.fleet.members().into_iter().filter(is_concerned).collect();
        let Some(fleet) = members.first().map(|member| Arc::clone(&member.fleet)) else {
            return self.fleet.outbox.push_notice(Notice::Synced { question, failure: None });
        };
        let passing = pass_barriers(&members);
        self.answering.spawn(self.fleet.health.watch("a barrier for another node", async move {
            let failure = passing.await.err();
            let failure = failure.map(|cause| cause[..cause.floor_char_boundary(LONGEST_CAUSE)].into());
            fleet.outbox.push_notice(Notice::Synced { question, failure });
        }));
    }
}

fn pass_barriers(members: &[Arc<Member>]) -> impl Future<Output = Passage> + use<> {
    let unfollowed = members.iter().find(|member| !member.stream.has_feed());
    let failure = unfollowed.map(|member| format!("source '{}' is not followed", member.name()));
    let mut barriers: Vec<Arc<Barrier>> = Vec::new();
    for barrier in members.iter().filter_map(|member| member.barrier()) {
        if !barriers.iter().any(|known| Arc::ptr_eq(known, &barrier)) {
            barriers.push(barrier);
        }
    }
    let rounds: Vec<_> = barriers.iter().map(|barrier| barrier.asked.join()).collect();
    async move {
        failure.map_or(Ok(()), Err)?;
        for round in rounds {
            round.await?;
        }
        Ok(())
    }
}
