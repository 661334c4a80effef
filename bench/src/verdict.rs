//! Figures, and the targets that they are held to.

use std::fmt;

const MET: &str = "met";
const MISSED: &str = "MISSED";

pub struct Verdict {
    what: String,
    figure: f64,
    target: Target,
}

enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Verdict {
    pub fn at_most(target: f64, figure: f64, what: impl Into<String>) -> Self {
        Self { what: what.into(), figure, target: Target::AtMost(target) }
    }

    pub fn at_least(target: f64, figure: f64, what: impl Into<String>) -> Self {
        Self { what: what.into(), figure, target: Target::AtLeast(target) }
    }

    /// Whether a line of a measure's output is a verdict.
    pub fn is_shown_by(line: &str) -> bool {
        line.split_once("  ").is_some_and(|(outcome, _)| [MET, MISSED].contains(&outcome))
    }

    pub fn is_met(&self) -> bool {
        match self.target {
            Target::AtMost(max) => self.figure <= max,
            Target::AtLeast(min) => self.figure >= min,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bound, target) = match self.target {
            Target::AtMost(max) => ("at most", max),
            Target::AtLeast(min) => ("at least", min),
        };
        let outcome = if self.is_met() { MET } else { MISSED };
        write!(f, "{outcome:<6}  {}: {:.3} ({bound} {target:.3})", self.what, self.figure)
    }
}

/// The middle one of an odd number of figures.
pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    percentile(figures, 0.5)
}

/// The least figure that this share of them does not exceed.
pub fn percentile(figures: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() as f64 * share).ceil() as usize - 1]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_met_up_to_its_bound() {
        assert!(Verdict::at_most(1.1, 1.1, "").is_met() && !Verdict::at_most(1.1, 1.11, "").is_met());
        assert!(Verdict::at_least(4.0, 4.0, "").is_met() && !Verdict::at_least(4.0, 3.99, "").is_met());
    }

    #[test]
    fn a_ratio_of_nothing_to_nothing_meets_no_target() {
        assert!(!Verdict::at_most(1.0, f64::NAN, "").is_met());
        assert!(!Verdict::at_least(1.0, f64::NAN, "").is_met());
    }

    #[test]
    fn verdicts_are_told_from_other_output() {
        let shown = |figure| Verdict::is_shown_by(&Verdict::at_most(1.0, figure, "cost").to_string());
        assert!(shown(0.5) && shown(1.5) && !Verdict::is_shown_by("method  of the measure"));
    }

    #[test]
    fn the_median_ignores_an_outlier() {
        assert_eq!(median([900.0, 1.0, 2.0]), 2.0);
    }

    #[test]
    fn a_percentile_is_taken_by_nearest_rank() {
        let of_200 = |share| percentile((1..=200).rev().map(f64::from), share);
        assert_eq!([of_200(0.5), of_200(0.99), of_200(1.0)], [100.0, 198.0, 200.0]);
    }
}
