//! Every command's spec, for code that must know all commands and none of their handlers.

use std::collections::HashMap;

use crate::Spec;

pub struct Catalogue {
    specs: Vec<&'static Spec>,
    by_name: HashMap<&'static str, &'static Spec>,
}

impl Catalogue {
    /// Takes the specs in the order of their indexes.
    pub fn new(specs: Vec<&'static Spec>) -> Self {
        assert!(specs.iter().map(|spec| spec.index).eq(0..specs.len()), "indexes are dense");
        let by_name: HashMap<_, _> = specs.iter().map(|&spec| (spec.name, spec)).collect();
        assert_eq!(by_name.len(), specs.len(), "no two commands have one name");
        Self { specs, by_name }
    }

    /// Every command and subcommand, by [index](Spec::index).
    pub fn all(&self) -> &[&'static Spec] {
        &self.specs
    }

    /// Takes a name in lower case, such as `get` or `client|list`. `rename-command` does not affect it.
    pub fn find(&self, name: &str) -> Option<&'static Spec> {
        self.by_name.get(name).copied()
    }
}
