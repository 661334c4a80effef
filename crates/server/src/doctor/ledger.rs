//! Findings over time: each begins with a symptom, ends when that has stayed away, and is kept for a day.

use std::cmp::Reverse;

use super::picture::Finding;
use super::rules::Symptom;

const ENDS_AFTER_MS: u64 = 10_000;
/// A symptom that is back so soon continues its finding, and is not logged again.
const SAME_EPISODE_MS: u64 = 300_000;
const KEPT_MS: u64 = 24 * 3_600_000;
/// So that one kind never crowds out another.
const MOST_OF_A_KIND: usize = 8;

#[derive(Default)]
pub(super) struct Ledger(Vec<Line>);

struct Line {
    finding: Finding,
    /// Of the symptom that the finding's text comes from, which is the worst.
    severity: f32,
    is_end_logged: bool,
}

impl Ledger {
    /// Gives the findings that began or ended.
    pub fn update(&mut self, now: u64, symptoms: Vec<Symptom>) -> Vec<Finding> {
        self.0.retain(|line| now.abs_diff(line.finding.last_seen) < KEPT_MS);
        let mut news: Vec<_> = symptoms.into_iter().filter_map(|symptom| self.note(now, symptom)).collect();
        for line in self.0.iter_mut().filter(|line| now.abs_diff(line.finding.last_seen) >= ENDS_AFTER_MS) {
            line.finding.active = false;
            if !std::mem::replace(&mut line.is_end_logged, true) {
                news.push(line.finding.clone());
            }
        }
        news
    }

    fn note(&mut self, now: u64, symptom: Symptom) -> Option<Finding> {
        let Symptom { kind, subject, severity, message, evidence, remedy, config } = symptom;
        let first_seen = now;
        let last_seen = now;
        let finding =
            Finding { kind, message, evidence, remedy, config, subject, active: true, first_seen, last_seen };
        let of_kind = || self.0.iter().enumerate().filter(|(_, line)| line.finding.kind == kind);
        let same = of_kind().find(|(_, line)| line.finding.subject == finding.subject).map(|(at, _)| at);
        let displaced = match same {
            Some(at) if now.abs_diff(self.0[at].finding.last_seen) < SAME_EPISODE_MS => {
                self.0[at].continue_with(finding, severity);
                return None;
            }
            None if of_kind().count() >= MOST_OF_A_KIND => {
                let ended = of_kind().filter(|(_, line)| !line.finding.active);
                Some(ended.min_by_key(|(_, line)| line.finding.last_seen)?.0)
            }
            _ => same,
        };
        if let Some(at) = displaced {
            self.0.remove(at);
        }
        self.0.push(Line { finding: finding.clone(), severity, is_end_logged: false });
        Some(finding)
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings: Vec<_> = self.0.iter().map(|line| line.finding.clone()).collect();
        findings.sort_by_key(|at| Reverse((at.active, if at.active { at.first_seen } else { at.last_seen })));
        findings
    }
}

impl Line {
    fn continue_with(&mut self, latest: Finding, severity: f32) {
        if severity >= self.severity || !self.finding.active {
            self.finding = Finding { first_seen: self.finding.first_seen, ..latest };
            self.severity = severity;
        } else {
            self.finding.last_seen = latest.last_seen;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::picture::Subject;
    use super::*;

    fn symptom(kind: &'static str, key: u64, severity: f32) -> Vec<Symptom> {
        let subject = Subject { key: Some(key.to_string()), ..Subject::default() };
        vec![Symptom { kind, subject, severity, message: severity.to_string(), ..Symptom::default() }]
    }

    fn states(findings: Vec<Finding>) -> Vec<(bool, u64, u64, String)> {
        findings.into_iter().map(|at| (at.active, at.first_seen, at.last_seen, at.message)).collect()
    }

    #[test]
    fn a_finding_is_news_twice_tells_of_its_worst_and_is_kept_for_a_day() {
        let mut ledger = Ledger::default();
        assert_eq!(ledger.update(1000, symptom("a", 0, 1.0)).len(), 1);
        assert_eq!(ledger.update(2000, symptom("a", 0, 5.0)), []);
        assert_eq!(ledger.update(3000, symptom("a", 0, 2.0)), []);
        assert_eq!(ledger.update(12_000, vec![]), []);
        assert_eq!(states(ledger.findings()), [(true, 1000, 3000, "5".into())]);
        assert_eq!(states(ledger.update(13_000, vec![])), [(false, 1000, 3000, "5".into())]);
        assert_eq!(ledger.update(KEPT_MS, vec![]), []);
        assert_eq!(ledger.findings().len(), 1);
        ledger.update(KEPT_MS + 3000, vec![]);
        assert_eq!(ledger.findings(), []);
    }

    #[test]
    fn a_symptom_that_comes_and_goes_is_one_finding_until_it_stays_away() {
        let mut ledger = Ledger::default();
        let mut news = 0;
        for at in (0..10).map(|minute| minute * 60_000) {
            news += ledger.update(at, symptom("a", 0, 1.0)).len();
            assert!(ledger.findings()[0].active);
            news += ledger.update(at + 30_000, vec![]).len();
        }
        assert_eq!(news, 2);
        assert_eq!(ledger.update(900_000, symptom("a", 0, 1.0)).len(), 1);
        assert_eq!(states(ledger.findings()), [(true, 900_000, 900_000, "1".into())]);
    }

    #[test]
    fn many_findings_of_one_kind_leave_room_for_the_others() {
        let mut ledger = Ledger::default();
        ledger.update(0, symptom("rare", 0, 1.0));
        (1..500).for_each(|at| _ = ledger.update(at * 2000, symptom("common", at, 1.0)));
        let findings = ledger.findings();
        assert_eq!(findings.len(), MOST_OF_A_KIND + 1);
        assert_eq!((findings[0].first_seen, findings[MOST_OF_A_KIND].kind), (499 * 2000, "rare"));
    }
}
