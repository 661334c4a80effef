//! Finds what a name means. Where that is in doubt, every candidate counts as mentioned and none is the answer.

use sqlparser::ast::{Ident, ObjectName};

use super::scope::{Env, Field, Frame, Label, Range};
use super::{Lowering, Result, unsupported};
use crate::builtins;
use crate::catalog::Name;
use crate::limits;
use crate::refusal::Refusal;
use crate::statement::Dialect;

/// What a search for a column came upon.
#[derive(Default)]
struct Found<'a> {
    /// The columns of that name in the nearest scope that has any.
    named: Vec<&'a Field>,
    /// Aliases and unnamed columns on the way there, each with the column that it repeats.
    rivals: Vec<(&'a Field, Option<&'a Field>)>,
}

impl Lowering<'_> {
    /// The name of a table, a schema or an alias of one.
    pub(super) fn identifier(&self, ident: &Ident) -> String {
        match (self.dialect(), ident.quote_style) {
            (Dialect::Postgres, None) => ident.value.to_ascii_lowercase(),
            _ => ident.value.clone(),
        }
    }

    pub(super) fn label(&self, ident: &Ident) -> Label {
        self.catalog_label(&self.identifier(ident))
    }

    pub(super) fn catalog_label(&self, name: &str) -> Label {
        Label::Named(if self.dialect() == Dialect::MySql { name.to_lowercase() } else { name.into() })
    }

    pub(super) fn parts(&self, name: &ObjectName) -> Result<Vec<Ident>> {
        let parts: Option<Vec<_>> = name.0.iter().map(|part| part.as_ident().cloned()).collect();
        parts.ok_or_else(|| unsupported("a computed name"))
    }

    pub(super) fn catalog_name(&self, name: &ObjectName, env: &Env) -> Result<Name> {
        match self.parts(name)?.as_slice() {
            [name] => Ok(Name { schema: env.default_schema.map(Into::into), name: self.identifier(name) }),
            [schema, name] => Ok(Name { schema: Some(self.identifier(schema)), name: self.identifier(name) }),
            _ => Err(unsupported("a name of more than two parts")),
        }
    }

    /// Mentions the column, and gives it if it is certain.
    pub(super) fn column(&mut self, parts: &[Ident], env: &Env) -> Result<Option<Field>> {
        let Some((name, qualifier)) = parts.split_last() else { return Err(unsupported("an empty name")) };
        let Found { named, rivals } = self.search(qualifier, &self.label(name), env)?;
        self.uses.extend(named.iter().map(|field| field.var));
        self.uses.extend(rivals.iter().map(|(field, _)| field.var));
        self.spend(named.len() + rivals.len())?;
        if let [field] = named[..] {
            let is_same = |source: Option<&Field>| source.is_some_and(|source| source.var == field.var);
            return Ok(rivals.iter().all(|&(_, source)| is_same(source)).then(|| field.clone()));
        }
        if named.is_empty() && !self.mention_other(parts, env)? && rivals.is_empty() {
            let parts: Vec<_> = parts.iter().map(|part| part.value.as_str()).collect();
            return Err(Refusal::UnknownColumn(parts.join(".")).into());
        }
        Ok(None)
    }

    /// Handles a name that is no column's: a variable, a call without parentheses or a whole row.
    fn mention_other(&mut self, parts: &[Ident], env: &Env) -> Result<bool> {
        let is_bare = parts[0].quote_style.is_none();
        let name = parts[0].value.to_ascii_lowercase();
        if is_bare && (name.starts_with('@') || builtins::is_niladic(&name)) {
            self.is_unsteady = true;
            return Ok(true);
        }
        if self.dialect() == Dialect::MySql {
            return Ok(false);
        }
        let Some(range) = self.ranges(parts, env)?.into_iter().next() else { return Ok(false) };
        self.mention(&range.fields)?;
        Ok(true)
    }

    fn search<'a>(&mut self, qualifier: &[Ident], label: &Label, env: &'a Env<'a>) -> Result<Found<'a>> {
        let mut found = Found::default();
        if !qualifier.is_empty() {
            for range in self.ranges(qualifier, env)? {
                if self.search_fields(&range.fields, label, &mut found)? {
                    break;
                }
            }
            return Ok(found);
        }
        for frame in env.visible() {
            match frame {
                Frame::Columns(scope) if self.search_fields(&scope.fields, label, &mut found)? => break,
                Frame::Aliases(outputs) => {
                    self.compare(outputs.len())?;
                    let matching = outputs.iter().filter(|output| output.field.label == *label);
                    found.rivals.extend(matching.map(|output| (&output.field, output.source.as_ref())));
                }
                _ => {}
            }
        }
        Ok(found)
    }

    /// Whether the search ends here.
    fn search_fields<'a>(
        &mut self,
        fields: &'a [Field],
        label: &Label,
        found: &mut Found<'a>,
    ) -> Result<bool> {
        self.compare(fields.len())?;
        found.named.extend(fields.iter().filter(|field| field.label == *label));
        if found.named.is_empty() {
            found
                .rivals
                .extend(fields.iter().filter(|field| field.name().is_none()).map(|field| (field, None)));
        }
        Ok(!found.named.is_empty())
    }

    /// The tables that a qualifier may name, nearest first.
    pub(super) fn ranges<'a>(&mut self, qualifier: &[Ident], env: &'a Env<'a>) -> Result<Vec<&'a Range>> {
        let (schema, name) = match qualifier {
            [name] => (None, self.identifier(name)),
            [schema, name] => (Some(self.identifier(schema)), self.identifier(name)),
            _ => return Ok(Vec::new()),
        };
        let mut ranges: Vec<&Range> = Vec::new();
        for frame in env.visible() {
            let Frame::Columns(scope) = frame else { continue };
            self.compare(scope.ranges.len())?;
            let is_in_schema = |range: &Range| match (&schema, &range.schema) {
                (Some(wanted), Some(own)) => self.may_be_same(wanted, own),
                (Some(_), None) => self.dialect() == Dialect::MySql,
                (None, _) => true,
            };
            let before = ranges.len();
            ranges.extend(
                scope
                    .ranges
                    .iter()
                    .filter(|range| self.may_be_same(&range.name, &name) && is_in_schema(range)),
            );
            if ranges.len() > before + 1 {
                return Err(unsupported(format!(
                    "two tables that are both called `{name}`; give them aliases"
                )));
            }
        }
        if ranges.iter().any(|range| range.name != ranges[0].name) {
            return Err(unsupported(format!("tables called `{name}` that differ only in case; rename one")));
        }
        Ok(ranges)
    }

    /// Whether MySQL tells the names of tables by their case depends on the server.
    pub(super) fn may_be_same(&self, left: &str, right: &str) -> bool {
        match self.dialect() {
            Dialect::MySql => {
                left.chars().flat_map(char::to_lowercase).eq(right.chars().flat_map(char::to_lowercase))
            }
            Dialect::Postgres => left == right,
        }
    }

    pub(super) fn compare(&mut self, names: usize) -> Result<()> {
        self.comparisons += names + 1;
        Ok(limits::COMPARISONS.check(self.comparisons)?)
    }
}
