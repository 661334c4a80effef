//! Looks through SQL, and the views that it reads, for what can change while no row does.

use super::{Catalog, Fault, Outline, Relation, Syntax, TableName};

/// The time within which a change matters.
#[derive(Clone, Copy)]
pub(super) enum Period {
    Unbounded,
    /// The database's clock stands still for that long.
    OneStatement,
}

pub(super) struct VolatilitySearch<'a, C> {
    catalog: &'a mut C,
    syntax: &'a Syntax,
    period: Period,
    relations: Vec<(TableName, Relation)>,
}

impl<'a, C: Catalog> VolatilitySearch<'a, C> {
    pub fn new(catalog: &'a mut C, syntax: &'a Syntax, period: Period) -> Self {
        Self { catalog, syntax, period, relations: Vec::new() }
    }

    /// Looks the relation up, once, and returns its index in `relations`.
    pub async fn look_up(&mut self, name: &TableName) -> Result<usize, Fault> {
        if let Some(known) = self.relations.iter().position(|(known, _)| known == name) {
            return Ok(known);
        }
        let relation = self.catalog.relation(name).await?;
        self.relations.push((name.clone(), relation));
        Ok(self.relations.len() - 1)
    }

    /// Names something in `sql`, or in a view that it reads, that can change while no row does.
    pub async fn find_volatile(&mut self, sql: &str) -> Result<Option<String>, Fault> {
        let mut pending = vec![(sql.to_owned(), String::new())];
        let mut visited = Vec::new();
        while let Some((sql, location)) = pending.pop() {
            let Ok(outline) = Outline::parse(&sql, self.syntax) else {
                return Ok(Some(format!("SQL that cannot be read{location}")));
            };
            for table in outline.tables() {
                let index = self.look_up(&table.name).await?;
                match &self.relations[index].1 {
                    Relation::View(definition) if !visited.contains(&index) => {
                        visited.push(index);
                        pending.push((definition.clone(), format!(" in the view `{}`", table.name)));
                    }
                    Relation::Unknown if !table.may_be_local => {
                        return Ok(Some(format!("`{}`, whose definition this user may not see", table.name)));
                    }
                    _ => {}
                }
            }
            let token = match self.period {
                Period::Unbounded => outline.volatile_token(),
                Period::OneStatement => outline.token_that_acts_per_call(),
            };
            let mut volatile = token.or(self.volatile_column(&outline)).map(String::from);
            let functions = outline.functions();
            if volatile.is_none() && !functions.is_empty() {
                volatile = self.catalog.volatile_function(&functions).await?;
            }
            if let Some(name) = volatile {
                return Ok(Some(format!("`{name}`{location}")));
            }
        }
        Ok(None)
    }

    fn volatile_column(&self, sql: &Outline) -> Option<&str> {
        self.relations.iter().find_map(|(_, relation)| match relation {
            Relation::Table { volatile_columns } => {
                volatile_columns.iter().map(String::as_str).find(|name| sql.mentions(name))
            }
            _ => None,
        })
    }
}
