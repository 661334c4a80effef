//! The occurrences of a closure as a graph, and the best path from one of them to placeholders.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::closure::Closure;
use crate::facts::{Model, Origin};
use crate::rules::{Fold, KeyPart};

/// A join from one occurrence to the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Step {
    pub to: usize,
    /// Equal columns: the previous occurrence's, and this one's.
    pub columns: Vec<(usize, usize)>,
    pub is_indexed: bool,
}

/// It ends at an occurrence whose columns give `parts`. Without steps, that is where it starts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Path {
    pub steps: Vec<Step>,
    pub parts: Vec<KeyPart>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Steps {
    Indexed,
    Any,
}

pub(crate) struct Graph<'a> {
    model: &'a Model<'a>,
    closure: &'a Closure<'a>,
    /// For each occurrence, its columns in each class.
    columns: BTreeMap<usize, BTreeMap<usize, Vec<usize>>>,
    /// For each class, the occurrences with a column in it.
    holders: BTreeMap<usize, BTreeSet<usize>>,
    /// The classes that give a placeholder.
    keyed: BTreeSet<usize>,
}

impl<'a> Graph<'a> {
    pub fn new(model: &'a Model<'a>, closure: &'a Closure<'a>) -> Self {
        let mut graph = Self {
            model,
            closure,
            columns: BTreeMap::new(),
            holders: BTreeMap::new(),
            keyed: BTreeSet::new(),
        };
        for (var, class) in closure.present() {
            if let Origin::Column { occurrence, column } = model.variables[var].origin
                && !model.occurrences[occurrence].table.columns[column].is_virtual
            {
                graph.columns.entry(occurrence).or_default().entry(class).or_default().push(column);
                graph.holders.entry(class).or_default().insert(occurrence);
            }
        }
        let gives_key =
            |class: &usize| closure.classes[*class].matches.iter().any(|matched| matched.fold.is_some());
        graph.keyed = graph.holders.keys().copied().filter(gives_key).collect();
        graph
    }

    pub fn occurrences(&self) -> impl Iterator<Item = usize> {
        self.columns.keys().copied()
    }

    fn classes(&self, occurrence: usize) -> impl Iterator<Item = (usize, &[usize])> {
        self.columns.get(&occurrence).into_iter().flatten().map(|(class, columns)| (*class, &columns[..]))
    }

    /// The placeholders that an occurrence's own columns give, each by its finest fold.
    pub fn parts(&self, occurrence: usize) -> Vec<KeyPart> {
        let mut parts = Vec::new();
        for (class, columns) in self.classes(occurrence) {
            for matched in &self.closure.classes[class].matches {
                let own = self.model.occurrences[occurrence].var(0);
                let spelled =
                    columns.iter().find(|&&column| matched.is_spelled && own + column == matched.var);
                let (column, fold) = match spelled {
                    Some(&column) => (column, Some(Fold::Exact)),
                    None => (columns[0], matched.fold),
                };
                let part = |fold| KeyPart {
                    placeholder: matched.placeholder,
                    column,
                    encoding: matched.encoding,
                    fold,
                };
                parts.extend(fold.map(part));
            }
        }
        parts.sort_by_key(|part| (part.placeholder, part.fold, part.column));
        parts.dedup_by_key(|part| part.placeholder);
        parts
    }

    /// The shortest of the paths that give most placeholders. It gives at least those of `start` itself.
    pub fn best_path(&self, start: usize, allowed: Steps) -> Option<Path> {
        let mut best = Path { steps: Vec::new(), parts: self.parts(start) };
        let own: Vec<_> = best.parts.iter().map(|part| part.placeholder).collect();
        for (end, steps) in self.reachable(start, allowed) {
            let parts = self.parts(end);
            let keeps_own = own.iter().all(|&own| parts.iter().any(|part| part.placeholder == own));
            if keeps_own && parts.len() > best.parts.len() {
                best = Path { steps, parts };
            }
        }
        (!best.parts.is_empty()).then_some(best)
    }

    /// The first reason why an equality near `start` cannot be used.
    pub fn obstacle(&self, start: usize) -> Option<String> {
        let near = || self.reachable(start, Steps::Any).into_iter().map(|(occurrence, _)| occurrence);
        let mut classes = near().flat_map(|occurrence| self.classes(occurrence));
        let noted = classes.find_map(|(class, _)| self.closure.classes[class].obstacles.first());
        noted.map(|reason| reason.to_string()).or_else(|| {
            let near: BTreeSet<_> = near().collect();
            self.closure.present().find_map(|(var, _)| {
                let Origin::Column { occurrence, column } = self.model.variables[var].origin else {
                    return None;
                };
                let table = self.model.occurrences[occurrence].table;
                (near.contains(&occurrence) && table.columns[column].is_virtual).then(|| {
                    format!(
                        "the log may lack the virtual column `{}.{}`",
                        table.name.name, table.columns[column].name
                    )
                })
            })
        })
    }

    /// Breadth first, `start` included.
    fn reachable(&self, start: usize, allowed: Steps) -> Vec<(usize, Vec<Step>)> {
        let mut reached = Vec::new();
        let mut seen = BTreeSet::from([start]);
        let mut queue = VecDeque::from([(start, Vec::new())]);
        while let Some((from, steps)) = queue.pop_front() {
            // A join by a placeholder's value alone would find every key that has that value.
            let links = self.classes(from).filter(|(class, _)| !self.keyed.contains(class));
            let neighbours: BTreeSet<_> =
                links.flat_map(|(class, _)| self.holders[&class].difference(&seen)).collect();
            for to in neighbours.into_iter().copied().collect::<Vec<_>>() {
                let step = self.step(from, to);
                // A row that a policy hides from a lookup may not have been hidden from the load.
                let is_open = self.model.occurrences[to].table.policies.is_empty();
                if is_open && (step.is_indexed || allowed == Steps::Any) {
                    seen.insert(to);
                    queue.push_back((to, [&steps[..], &[step]].concat()));
                }
            }
            reached.push((from, steps));
        }
        reached
    }

    fn step(&self, from: usize, to: usize) -> Step {
        let mut columns = Vec::new();
        let mut selective = Vec::new();
        for (class, own) in self.classes(to) {
            if let Some(previous) = self.columns[&from].get(&class) {
                columns.extend(own.iter().map(|&column| (previous[0], column)));
                selective.extend(own.iter().filter(|_| !self.keyed.contains(&class)));
            }
        }
        columns.sort_by_key(|&(_, column)| column);
        let table = self.model.occurrences[to].table;
        let is_indexed = table.indexes.iter().chain([&table.primary_key]).any(|index| {
            let mut usable =
                index.iter().take_while(|indexed| columns.iter().any(|(_, column)| column == *indexed));
            usable.any(|column| selective.contains(&column))
        });
        Step { to, columns, is_indexed }
    }
}
