//! The union, intersection and difference of weighted sets.

use std::collections::{HashMap, HashSet};

use tidewall_store::{Entry, Kind, WrongType};
use tidewall_types::set::{Set, SetView};
use tidewall_types::sorted_set::{Scored, SortedSet, SortedSetView};

pub(super) type Members<'a> = Box<dyn Iterator<Item = Scored<'a>> + 'a>;

#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    Sorted(SortedSetView<'a>),
    /// Each member has the score 1.
    Plain(SetView<'a>),
}

impl<'a> Input<'a> {
    pub(super) fn of(entry: Option<Entry<'a>>) -> Result<Self, WrongType> {
        match entry {
            None => Ok(Self::Sorted(SortedSetView::default())),
            Some(entry) if entry.kind() == Some(Kind::Set) => entry.view::<Set>().map(Self::Plain),
            Some(entry) => entry.view::<SortedSet>().map(Self::Sorted),
        }
    }

    pub(super) fn len(self) -> usize {
        match self {
            Self::Sorted(set) => set.len(),
            Self::Plain(set) => set.len(),
        }
    }

    pub(super) fn members(self) -> Members<'a> {
        match self {
            Self::Sorted(set) => Box::new(set.iter()),
            Self::Plain(set) => Box::new(set.iter().map(|member| (member, 1.0))),
        }
    }

    fn score(self, member: &[u8]) -> Option<f64> {
        match self {
            Self::Sorted(set) => set.score(member),
            Self::Plain(set) => set.contains(member).then_some(1.0),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Aggregate {
    Sum,
    Min,
    Max,
}

impl Aggregate {
    fn of(self, total: f64, score: f64) -> f64 {
        match self {
            Self::Sum => zero_if_nan(total + score),
            Self::Min if score < total => score,
            Self::Max if score > total => score,
            Self::Min | Self::Max => total,
        }
    }
}

fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Union,
    Intersection,
    Difference,
}

impl Operation {
    /// The result in no order, from at least one input with its weight.
    pub(super) fn apply(self, mut inputs: Vec<(Input<'_>, f64)>, aggregate: Aggregate) -> Members<'_> {
        if self != Self::Difference {
            // Sums round as in Redis only if they are taken in its order.
            inputs.sort_by_key(|(input, _)| input.len());
        }
        match self {
            Self::Union => union(&inputs, aggregate),
            Self::Intersection => intersection(inputs, aggregate),
            Self::Difference => {
                difference(inputs[0].0, inputs[1..].iter().map(|(input, _)| *input).collect())
            }
        }
    }
}

fn union<'a>(inputs: &[(Input<'a>, f64)], aggregate: Aggregate) -> Members<'a> {
    let mut totals = HashMap::with_capacity(inputs[inputs.len() - 1].0.len());
    for (input, weight) in inputs {
        for (member, score) in input.members() {
            let score = zero_if_nan(score * weight);
            totals.entry(member).and_modify(|total| *total = aggregate.of(*total, score)).or_insert(score);
        }
    }
    Box::new(totals.into_iter())
}

fn intersection(inputs: Vec<(Input<'_>, f64)>, aggregate: Aggregate) -> Members<'_> {
    let (smallest, weight) = inputs[0];
    Box::new(smallest.members().filter_map(move |(member, score)| {
        let total = inputs[1..].iter().try_fold(zero_if_nan(score * weight), |total, (input, weight)| {
            Some(aggregate.of(total, input.score(member)? * weight))
        });
        Some((member, total?))
    }))
}

fn difference<'a>(first: Input<'a>, others: Vec<Input<'a>>) -> Members<'a> {
    // To ask each of many small sets about every member would take far longer than to gather them.
    let (small, large): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|other| other.len() < first.len() / 8);
    let gathered = small.into_iter().flat_map(Input::members).map(|(member, _)| member);
    let excluded: HashSet<_> = gathered.filter(|member| first.score(member).is_some()).collect();
    Box::new(first.members().filter(move |(member, _)| {
        !excluded.contains(member) && large.iter().all(|other| other.score(member).is_none())
    }))
}
