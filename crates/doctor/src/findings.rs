//! Findings over time: each begins with a symptom, ends when that has stayed away, and is kept for a day.

use std::cmp::Reverse;

use crate::report::{FINDING_KINDS, Finding};
use crate::rules::Symptom;

const ENDS_AFTER_MS: u64 = 10_000;
/// A symptom that is back so soon continues its finding, and is not logged again.
const SAME_EPISODE_MS: u64 = 300_000;
const KEPT_MS: u64 = 24 * 3_600_000;
/// For each origin, so that neither one kind nor one origin crowds out another.
const MAX_OF_A_KIND: usize = 8;

#[derive(Default)]
pub(crate) struct Findings(Vec<Episode>);

struct Episode {
    finding: Finding,
    /// Of the worst symptom, which the finding's message and evidence come from.
    severity: f32,
    is_end_logged: bool,
}

impl Findings {
    /// Gives the findings that began or ended.
    pub fn update(&mut self, now: u64, symptoms: Vec<Symptom>) -> Vec<Finding> {
        self.0.retain(|episode| now.abs_diff(episode.finding.last_seen) < KEPT_MS);
        let mut changed: Vec<_> =
            symptoms.into_iter().filter_map(|symptom| self.record(now, symptom)).collect();
        for episode in
            self.0.iter_mut().filter(|episode| now.abs_diff(episode.finding.last_seen) >= ENDS_AFTER_MS)
        {
            episode.finding.active = false;
            if !std::mem::replace(&mut episode.is_end_logged, true) {
                changed.push(episode.finding.clone());
            }
        }
        changed
    }

    fn record(&mut self, now: u64, symptom: Symptom) -> Option<Finding> {
        let Symptom { kind, subject, severity, message, cause, evidence, remedy, config, maxmemory } =
            symptom;
        let first_seen = now;
        let last_seen = now;
        let finding = Finding {
            kind,
            message,
            cause,
            evidence,
            remedy,
            config,
            maxmemory,
            subject,
            active: true,
            first_seen,
            last_seen,
        };
        let is_alike = |known: &Finding| known.kind == kind && known.subject.origin == finding.subject.origin;
        let of_kind = || self.0.iter().enumerate().filter(|(_, episode)| is_alike(&episode.finding));
        let same =
            of_kind().find(|(_, episode)| episode.finding.subject == finding.subject).map(|(index, _)| index);
        let displaced = match same {
            Some(index) if now.abs_diff(self.0[index].finding.last_seen) < SAME_EPISODE_MS => {
                self.0[index].continue_with(finding, severity);
                return None;
            }
            None if of_kind().count() >= MAX_OF_A_KIND => {
                let ended = of_kind().filter(|(_, episode)| !episode.finding.active);
                Some(ended.min_by_key(|(_, episode)| episode.finding.last_seen)?.0)
            }
            _ => same,
        };
        if let Some(index) = displaced {
            self.0.remove(index);
        }
        self.0.push(Episode { finding: finding.clone(), severity, is_end_logged: false });
        Some(finding)
    }

    pub fn list(&self) -> Vec<Finding> {
        let mut findings: Vec<_> = self.0.iter().map(|episode| episode.finding.clone()).collect();
        findings.sort_by_key(|finding| {
            let urgency = FINDING_KINDS.iter().position(|&kind| finding.active && kind == finding.kind);
            let time = if finding.active { finding.first_seen } else { finding.last_seen };
            (!finding.active, urgency, Reverse(time))
        });
        findings
    }
}

impl Episode {
    /// The cause and the remedy are always the latest, since they say what is left to do.
    fn continue_with(&mut self, mut latest: Finding, severity: f32) {
        if severity < self.severity {
            latest.message = std::mem::take(&mut self.finding.message);
            latest.evidence = std::mem::take(&mut self.finding.evidence);
        }
        self.severity = self.severity.max(severity);
        self.finding = Finding { first_seen: self.finding.first_seen, ..latest };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Subject;

    fn symptom(kind: &'static str, key: u64, severity: f32) -> Vec<Symptom> {
        let subject = Subject { key: Some(key.to_string()), ..Subject::default() };
        vec![Symptom { kind, subject, severity, message: severity.to_string(), ..Symptom::default() }]
    }

    fn states(findings: Vec<Finding>) -> Vec<(bool, u64, u64, String)> {
        findings
            .into_iter()
            .map(|finding| (finding.active, finding.first_seen, finding.last_seen, finding.message))
            .collect()
    }

    #[test]
    fn a_finding_is_logged_twice_describes_its_worst_symptom_and_is_kept_for_a_day() {
        let mut findings = Findings::default();
        assert_eq!(findings.update(1000, symptom("a", 0, 1.0)).len(), 1);
        assert_eq!(findings.update(2000, symptom("a", 0, 5.0)), []);
        assert_eq!(findings.update(3000, symptom("a", 0, 2.0)), []);
        assert_eq!(findings.update(12_000, vec![]), []);
        assert_eq!(states(findings.list()), [(true, 1000, 3000, "5".into())]);
        assert_eq!(states(findings.update(13_000, vec![])), [(false, 1000, 3000, "5".into())]);
        assert_eq!(findings.update(KEPT_MS, vec![]), []);
        assert_eq!(findings.list().len(), 1);
        findings.update(KEPT_MS + 3000, vec![]);
        assert_eq!(findings.list(), []);
    }

    #[test]
    fn a_symptom_that_comes_and_goes_is_one_finding_until_it_stays_away() {
        let mut findings = Findings::default();
        let mut changed = 0;
        for time in (0..10).map(|minute| minute * 60_000) {
            changed += findings.update(time, symptom("a", 0, 1.0)).len();
            assert!(findings.list()[0].active);
            changed += findings.update(time + 30_000, vec![]).len();
        }
        assert_eq!(changed, 2);
        assert_eq!(findings.update(900_000, symptom("a", 0, 1.0)).len(), 1);
        assert_eq!(states(findings.list()), [(true, 900_000, 900_000, "1".into())]);
    }

    #[test]
    fn the_worst_moment_outlasts_a_pause_but_the_cause_and_the_remedy_are_the_latest() {
        let mut findings = Findings::default();
        findings.update(0, symptom("a", 0, 5.0));
        findings.update(20_000, vec![]);
        let mut milder = symptom("a", 0, 1.0);
        milder[0].cause = Some("another cause".into());
        milder[0].remedy = "another remedy".into();
        findings.update(30_000, milder);
        assert_eq!(states(findings.list()), [(true, 0, 30_000, "5".into())]);
        let finding = findings.list().remove(0);
        assert_eq!((finding.cause.as_deref(), &*finding.remedy), (Some("another cause"), "another remedy"));
    }

    #[test]
    fn errors_come_first_and_one_origins_leave_room_for_anothers() {
        let mut findings = Findings::default();
        for key in 0..=50 {
            let mut failing = symptom("failing-reads", key, 1.0);
            failing[0].subject.origin = Some(if key < 50 { "shop" } else { "site" }.into());
            findings.update(key, failing);
        }
        findings.update(99, symptom("hot-key", 0, 1.0));
        let findings = findings.list();
        assert_eq!(findings[0].subject.origin.as_deref(), Some("site"));
        assert_eq!((findings.len(), findings[MAX_OF_A_KIND + 1].kind), (MAX_OF_A_KIND + 2, "hot-key"));
    }

    #[test]
    fn many_findings_of_one_kind_leave_room_for_the_others() {
        let mut findings = Findings::default();
        findings.update(0, symptom("rare", 0, 1.0));
        for key in 1..500 {
            findings.update(key * 2000, symptom("common", key, 1.0));
        }
        let findings = findings.list();
        assert_eq!(findings.len(), MAX_OF_A_KIND + 1);
        assert_eq!((findings[0].first_seen, findings[MAX_OF_A_KIND].kind), (499 * 2000, "rare"));
    }
}
