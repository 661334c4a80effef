//! Every command's spec, for code that must know all commands and none of their handlers.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Spec;

/// Every [index](Spec::index) is below this.
pub const MOST_COMMANDS: usize = 1024;

pub struct Catalogue {
    specs: Vec<&'static Spec>,
    by_name: HashMap<&'static str, &'static Spec>,
    /// Of the commands that a node has learned from its shared Redis. Their indexes follow the others'.
    learned: Mutex<Vec<&'static Spec>>,
}

impl Catalogue {
    /// Takes the specs in the order of their indexes.
    pub fn new(specs: Vec<&'static Spec>) -> Self {
        assert!(specs.iter().map(|spec| spec.index).eq(0..specs.len()), "indexes are dense");
        let by_name: HashMap<_, _> = specs.iter().map(|&spec| (spec.name, spec)).collect();
        assert_eq!(by_name.len(), specs.len(), "no two commands have one name");
        Self { specs, by_name, learned: Mutex::default() }
    }

    /// Every command and subcommand of Tidewall's, by [index](Spec::index).
    pub fn all(&self) -> &[&'static Spec] {
        &self.specs
    }

    /// Takes a name in lower case, such as `get` or `client|list`. `rename-command` does not affect it.
    pub fn find(&self, name: &str) -> Option<&'static Spec> {
        self.by_name.get(name).copied()
    }

    /// As [`all`](Self::all), and then the learned ones.
    pub fn with_learned(&self) -> Vec<&'static Spec> {
        [&self.specs[..], &self.learned()].concat()
    }

    /// For the next spec to be [added](Self::add_learned), if there is room for one.
    pub fn next_index(&self) -> Option<usize> {
        Some(self.specs.len() + self.learned().len()).filter(|&index| index < MOST_COMMANDS)
    }

    pub fn add_learned(&self, spec: &'static Spec) {
        self.learned().push(spec);
    }

    fn learned(&self) -> MutexGuard<'_, Vec<&'static Spec>> {
        self.learned.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
