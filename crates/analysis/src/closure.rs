//! What follows from a set of facts: which variables are equal, and which of those match a placeholder.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;

use crate::facts::{Fact, Match, Var};

/// Variables that are equal.
#[derive(Clone, Default)]
pub(crate) struct Class<'f> {
    pub members: Vec<Var>,
    pub matches: Vec<Match>,
    /// Why some equalities on its members cannot be used.
    pub obstacles: Vec<&'f str>,
    is_present: bool,
}

#[derive(Clone)]
pub(crate) struct Closure<'f> {
    is_live: &'f [bool],
    class_of: BTreeMap<Var, usize>,
    /// One that was merged into another is empty.
    pub classes: Vec<Class<'f>>,
    /// The variables that cannot be NULL.
    present: BTreeSet<Var>,
    waiting: Vec<(Range<Var>, &'f Fact)>,
    /// The disjunctions that were met. Nothing is concluded from them.
    pub choices: Vec<&'f [Fact]>,
}

impl<'f> Closure<'f> {
    pub fn new(is_live: &'f [bool]) -> Self {
        Self {
            is_live,
            class_of: BTreeMap::new(),
            classes: Vec::new(),
            present: BTreeSet::new(),
            waiting: Vec::new(),
            choices: Vec::new(),
        }
    }

    /// A measure of the work that it takes to copy or search it.
    pub fn size(&self) -> usize {
        1 + self.class_of.len() + self.waiting.len() + self.choices.len()
    }

    /// Adds facts and all that they imply. Gives how many it looked at.
    pub fn assume(&mut self, facts: &'f [Fact]) -> usize {
        let mut pending: Vec<_> = facts.iter().rev().collect();
        let mut steps = 0;
        while !pending.is_empty() {
            while let Some(fact) = pending.pop() {
                steps += 1;
                self.add(fact, &mut pending);
            }
            steps += self.waiting.len();
            let is_due = |(vars, _): &mut (Range<Var>, _)| self.present.range(vars.clone()).next().is_some();
            pending.extend(self.waiting.extract_if(.., is_due).map(|(_, fact)| fact));
        }
        steps
    }

    fn add(&mut self, fact: &'f Fact, pending: &mut Vec<&'f Fact>) {
        match fact {
            Fact::True => {}
            Fact::All(facts) => pending.extend(facts.iter().rev()),
            Fact::Any(alternatives) => self.choices.push(alternatives),
            Fact::IfPresent(vars, fact) => self.waiting.push((vars.clone(), fact)),
            Fact::Equal(left, right) => {
                let class = self.merge(*left, *right);
                self.make_present(class);
            }
            Fact::Copy { output, source } => {
                if self.is_live[*output] {
                    self.merge(*output, *source);
                }
            }
            Fact::Key(matched) => {
                let class = self.class(matched.var);
                self.classes[class].matches.push(*matched);
                self.make_present(class);
            }
            Fact::Incomparable(var, reason) => {
                let class = self.class(*var);
                self.classes[class].obstacles.push(reason);
                self.make_present(class);
            }
        }
    }

    fn class(&mut self, var: Var) -> usize {
        *self.class_of.entry(var).or_insert_with(|| {
            self.classes.push(Class { members: vec![var], ..Class::default() });
            self.classes.len() - 1
        })
    }

    fn merge(&mut self, left: Var, right: Var) -> usize {
        let mut pair = [self.class(left), self.class(right)];
        pair.sort_by_key(|&class| self.classes[class].members.len());
        let [small, large] = pair;
        if small == large {
            return large;
        }
        if self.classes[small].is_present || self.classes[large].is_present {
            self.make_present(small);
            self.make_present(large);
        }
        let absorbed = mem::take(&mut self.classes[small]);
        self.class_of.extend(absorbed.members.iter().map(|&member| (member, large)));
        let class = &mut self.classes[large];
        class.members.extend(absorbed.members);
        class.matches.extend(absorbed.matches);
        class.obstacles.extend(absorbed.obstacles);
        large
    }

    fn make_present(&mut self, class: usize) {
        let class = &mut self.classes[class];
        if !mem::replace(&mut class.is_present, true) {
            self.present.extend(&class.members);
        }
    }

    /// Each variable that cannot be NULL, in order, with its class.
    pub fn present(&self) -> impl Iterator<Item = (Var, usize)> {
        self.present.iter().map(|var| (*var, self.class_of[var]))
    }
}
