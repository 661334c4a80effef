//! The one word for how a source is doing, and how fresh its values are.

use tidewall_doctor::report::{Finding, SourceSummary};
use tidewall_shield::{Consistency, GateState};

use super::parts::Severity;
use super::{SourceSnapshot, format};

/// The worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    GivesErrors,
    Degraded,
    HasFinding,
    Starting,
    Well,
}

pub(super) struct State {
    pub rank: Rank,
    pub label: String,
    pub cause: Option<String>,
}

impl State {
    pub fn of(source: &SourceSnapshot, summary: &SourceSummary, findings: &[Finding]) -> Self {
        let status = &source.status;
        let state = |rank, label: &str, cause: Option<&String>| Self {
            rank,
            label: label.into(),
            cause: cause.cloned(),
        };
        let last_error = summary.last_error.as_ref().map(|error| &error.text);
        if summary.errors_a_second > 0.0 {
            let [.., shed, failed] = summary.reads_a_second;
            let is_shedding = source.origin.is_some() && shed > failed;
            return state(Rank::GivesErrors, if is_shedding { "Shedding" } else { "Failing" }, last_error);
        }
        if let Some(cause) = status.stream.as_ref().and_then(|stream| stream.down.as_ref()) {
            return state(Rank::Degraded, "Stream down", Some(cause));
        }
        if summary.failed_queries_a_second > 0.0 {
            return state(Rank::Degraded, "Loads failing", last_error);
        }
        if let Some(finding) = findings.iter().find(|finding| finding.active && concerns(finding, source)) {
            return state(Rank::HasFinding, &format::title(finding.kind), finding.cause.as_ref());
        }
        match status.gate.as_ref().map(|gate| gate.state) {
            _ if status.breaker_open => state(Rank::HasFinding, "Breaker open", last_error),
            Some(GateState::TooLarge | GateState::Unlistable) => state(Rank::HasFinding, "Gate open", None),
            Some(GateState::Building) => state(Rank::Starting, "Building its gate", None),
            _ if status.warm.running => state(Rank::Starting, "Warming", None),
            _ => state(Rank::Well, "Ready", None),
        }
    }

    pub fn severity(&self) -> Severity {
        match self.rank {
            Rank::GivesErrors | Rank::Degraded => Severity::Bad,
            Rank::HasFinding | Rank::Starting => Severity::Waiting,
            Rank::Well => Severity::Good,
        }
    }
}

fn concerns(finding: &Finding, source: &SourceSnapshot) -> bool {
    match (&finding.subject.source, &finding.subject.origin) {
        (Some(name), _) => *name == source.name,
        (None, Some(_)) if finding.kind.starts_with("stream-") && source.status.stream.is_none() => false,
        (None, origin) => origin.is_some() && *origin == source.origin,
    }
}

/// How long a changed row's old value may be served.
pub(super) struct Freshness {
    /// `None` where Tidewall cannot tell.
    pub millis: Option<f64>,
    pub label: String,
}

impl Freshness {
    pub fn of(source: &SourceSnapshot) -> Self {
        let (millis, label) = match (&source.options, &source.status.stream) {
            (None, _) => (None, "leased".into()),
            (Some(options), _) if options.consistency == Consistency::Strict => (Some(0.0), "strict".into()),
            (_, Some(stream)) if stream.down.is_some() => (Some(f64::INFINITY), "not followed".into()),
            (_, Some(stream)) => {
                let lag = stream.lag.map(|lag| lag.as_secs_f64() * 1000.0);
                (lag, lag.map_or("followed".into(), |lag| format!("{} lag", format::millis(lag))))
            }
            (Some(options), None) => match options.ttl.map(|ttl| ttl.as_millis() as u64) {
                Some(ttl @ ..1000) => (Some(ttl as f64), format!("{ttl} ms TTL")),
                Some(ttl) => (Some(ttl as f64), format!("{} TTL", format::period(ttl))),
                None => (Some(f64::MAX), "no TTL".into()),
            },
        };
        Self { millis, label }
    }
}
