//! Whether a followed source's shared entries have been kept right by some node at all times.
//!
//! Each node removes from the tier what its own feed reports. A node whose feed has just begun knows nothing
//! of earlier changes, so it asks whether another was following. One that was promises an answer, and confirms as
//! soon as its feed has passed the moment of the question. If none does, the asker gives the source a new generation.

use std::time::Duration;

use tokio::time::Instant;

use crate::api::random_token;
use crate::stream::Continuity;

const WAIT_FOR_PROMISE: Duration = Duration::from_millis(400);
const WAIT_FOR_CONFIRMATION: Duration = Duration::from_secs(3);
/// A feed's lag is an estimate, so it must have passed a question by this much.
const MARGIN: Duration = Duration::from_millis(100);

/// One node's side of the exchange, for one source. It sends nothing itself.
pub(super) struct FeedHandoff {
    state: State,
    /// Other nodes' questions that were promised an answer, and when they came.
    promised: Vec<(u128, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    NeverFollowed,
    MustAsk,
    Asking { question: u128, until: Instant, is_echoed: bool },
    Renewing,
    Complete,
}

/// What the node must do next.
pub(super) enum HandoffStep {
    Ask { question: u128 },
    RenewGeneration,
}

impl FeedHandoff {
    pub(super) fn new(has_feed: bool) -> Self {
        Self { state: if has_feed { State::NeverFollowed } else { State::Complete }, promised: Vec::new() }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.state == State::Complete
    }

    /// The feed is up. Says whether the node must now ask.
    pub(super) fn on_feed_up(&mut self, continuity: Continuity) -> bool {
        let must_ask = continuity == Continuity::Gap || self.state == State::NeverFollowed;
        if must_ask {
            *self = Self { state: State::MustAsk, promised: Vec::new() };
        }
        must_ask
    }

    /// The answer to an open question may have been missed, so it is asked again.
    pub(super) fn on_link_lost(&mut self) {
        if let State::Asking { .. } = self.state {
            self.state = State::MustAsk;
        }
    }

    pub(super) fn next_step(&mut self) -> Option<HandoffStep> {
        let now = Instant::now();
        match self.state {
            State::MustAsk => {
                let question = random_token();
                self.state = State::Asking { question, until: now + WAIT_FOR_PROMISE, is_echoed: false };
                Some(HandoffStep::Ask { question })
            }
            State::Asking { until, .. } if until <= now => {
                self.state = State::Renewing;
                Some(HandoffStep::RenewGeneration)
            }
            _ => None,
        }
    }

    /// When the node stops waiting for an answer.
    pub(super) fn deadline(&self) -> Option<Instant> {
        if let State::Asking { until, .. } = self.state { Some(until) } else { None }
    }

    /// A generation that is made while the feed is followed needs no confirmation.
    pub(super) fn on_new_generation(&mut self) {
        if self.state != State::NeverFollowed {
            self.state = State::Complete;
        }
    }

    /// Says whether this node promises to answer.
    pub(super) fn on_question(&mut self, asked: u128, is_following: bool) -> bool {
        match &mut self.state {
            State::Asking { question, is_echoed, .. } if *question == asked => {
                *is_echoed = true;
                false
            }
            // Of nodes that start together, the one that asked first decides for the others.
            State::Asking { is_echoed: true, .. } | State::Renewing | State::Complete if is_following => {
                let now = Instant::now();
                self.promised.retain(|&(_, asked_at)| now - asked_at < WAIT_FOR_CONFIRMATION);
                self.promised.push((asked, now));
                true
            }
            _ => false,
        }
    }

    pub(super) fn on_promise(&mut self, answered: u128) {
        if let State::Asking { question, until, .. } = &mut self.state
            && *question == answered
        {
            *until = Instant::now() + WAIT_FOR_CONFIRMATION;
        }
    }

    /// Says whether it answers this node's question.
    pub(super) fn on_confirmation(&mut self, answered: u128) -> bool {
        let is_own = matches!(self.state, State::Asking { question, .. } if question == answered);
        if is_own {
            self.state = State::Complete;
        }
        is_own
    }

    /// The questions that can be confirmed, now that the feed has reported every change older than `lag`.
    pub(super) fn take_confirmable(&mut self, lag: Duration) -> Vec<u128> {
        if !self.is_complete() {
            return Vec::new();
        }
        let is_passed =
            |(_, asked_at): &mut (u128, Instant)| asked_at.elapsed() >= lag.saturating_add(MARGIN);
        self.promised.extract_if(.., is_passed).map(|(question, _)| question).collect()
    }
}
