//! The items of a FROM clause: tables, views, common table expressions, derived tables and functions.

use std::ptr;
use std::rc::Rc;

use sqlparser::ast::{FunctionArg, Ident, ObjectName, TableAlias, TableFactor};

use super::join::Joined;
use super::scope::{Env, Field, Frame, Label, Range, Scope};
use super::{Expansion, Lowering, Result, Rows, Stop, unsupported};
use crate::catalog::{Comparison, Name, Need, Relation, Table, View};
use crate::facts::{Fact, Occurrence, Origin};
use crate::limits;
use crate::refusal::Refusal;
use crate::statement::Dialect;

impl<'c> Lowering<'c> {
    /// `lateral` is `env` with the items that precede this one.
    pub(super) fn factor(&mut self, factor: &TableFactor, env: &Env, lateral: &Env) -> Result<Joined> {
        let mut own_name = None;
        let (rows, alias) = match factor {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version: None,
                with_ordinality: _,
                partitions: _,
                json_path: None,
                sample: None,
                index_directives: _,
                inheritance: _,
            } if with_hints.is_empty() => {
                let written = self.catalog_name(name, env)?;
                let (rows, schema) = match args {
                    Some(args) => (self.table_function(name, &args.args, lateral)?, None),
                    None => self.named(name, &written, env)?,
                };
                own_name = Some(Name { schema, name: written.name });
                (rows, alias)
            }
            TableFactor::Derived { lateral: is_lateral, subquery, alias, sample: None } => {
                (self.query(subquery, if *is_lateral { lateral } else { env })?, alias)
            }
            TableFactor::Function { name, args, alias, .. } => {
                own_name = Some(Name { schema: None, ..self.catalog_name(name, env)? });
                (self.table_function(name, args, lateral)?, alias)
            }
            TableFactor::UNNEST { alias, array_exprs, .. } => {
                own_name = Some(Name { schema: None, name: "unnest".into() });
                self.expressions(array_exprs, lateral)?;
                (self.unknown_rows()?, alias)
            }
            TableFactor::JsonTable { json_expr, alias, .. } if self.dialect() == Dialect::MySql => {
                self.expression(json_expr, lateral)?;
                (self.unknown_rows()?, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let joined = self.nested(|this| this.joins(table_with_joins, env, lateral))?;
                if alias.is_none() {
                    return Ok(joined);
                }
                (Rows { fields: joined.scope.fields, holds: joined.holds, idle: Vec::new() }, alias)
            }
            _ => return Err(unsupported("an item of this FROM clause")),
        };
        let Some(alias) = alias else { return Ok(joined(rows, own_name)) };
        // MySQL lets a schema qualify an alias.
        let schema = own_name.and_then(|name| name.schema).filter(|_| self.dialect() == Dialect::MySql);
        let rows = self.rename(rows, alias)?;
        Ok(joined(rows, Some(Name { schema, name: self.identifier(&alias.name) })))
    }

    /// The rows of a named relation, and its schema.
    fn named(&mut self, name: &ObjectName, written: &Name, env: &Env) -> Result<(Rows, Option<String>)> {
        if let [bare] = self.parts(name)?.as_slice() {
            if let Some(rows) = self.common_table(bare, env)? {
                return Ok((rows, None));
            }
            if self.dialect() == Dialect::MySql
                && bare.quote_style.is_none()
                && self.may_be_same(&bare.value, "dual")
            {
                return Ok((self.seal(Vec::new())?, None));
            }
        }
        match self.catalog.relations.get(written) {
            None => Err(Stop::Needs(Need::Relation(written.clone()))),
            Some(Relation::Unavailable(why)) => {
                Err(Refusal::Unavailable(written.clone(), why.clone()).into())
            }
            Some(Relation::Table(table)) => Ok((self.table(table)?, table.name.schema.clone())),
            Some(Relation::View(view)) => match self.view(view) {
                Ok(rows) => Ok((rows, view.name.schema.clone())),
                Err(Stop::Refused(refusal @ (Refusal::InView(..) | Refusal::TooLarge { .. }))) => {
                    Err(refusal.into())
                }
                Err(Stop::Refused(refusal)) => {
                    Err(Refusal::InView(view.name.clone(), Box::new(refusal)).into())
                }
                Err(need) => Err(need),
            },
        }
    }

    pub(super) fn table(&mut self, table: &'c Table) -> Result<Rows> {
        let occurrence = self.occurrences.len();
        limits::TABLES.check(occurrence + 1)?;
        let rows = self.variable(&Comparison::Other, Origin::Rows)?;
        self.uses.push(rows);
        self.occurrences.push(Occurrence { table, rows, context: Vec::new(), can_add_keys: true });
        let mut fields = Vec::new();
        for (position, column) in table.columns.iter().enumerate() {
            fields.push(Field {
                label: self.catalog_label(&column.name),
                var: self.variable(&column.comparison, Origin::Column { occurrence, column: position })?,
                is_nullable: column.is_nullable,
                is_invisible: column.is_invisible,
            });
        }
        for policy in &table.policies {
            let policy = self.reader.expression(policy)?;
            let rows = Rows { fields: fields.clone(), holds: Fact::True, idle: Vec::new() };
            let scope = joined(rows, Some(table.name.clone())).scope;
            self.expression(&policy, &Env::root(None).push(Frame::Columns(&scope)))?;
        }
        Ok(Rows { fields, holds: Fact::True, idle: Vec::new() })
    }

    fn view(&mut self, view: &'c View) -> Result<Rows> {
        let query = match self.views.get(&view.name) {
            Some(query) => Rc::clone(query),
            None => self.reader.query(&view.sql)?.into(),
        };
        self.views.insert(&view.name, Rc::clone(&query));
        let rows = self.query(&query, &Env::root(view.default_schema.as_deref()))?;
        if !view.columns.is_empty() && rows.is_counted() && rows.fields.len() != view.columns.len() {
            return Err(unsupported("why the view's columns are not those of its query"));
        }
        self.relabel(rows, view.columns.iter().map(|name| self.catalog_label(name)).collect())
    }

    /// Inlines the common table expression of this name, if there is one.
    fn common_table(&mut self, name: &Ident, env: &Env) -> Result<Option<Rows>> {
        let name = self.identifier(name);
        for place in env.chain() {
            let Frame::With { with, defined } = place.frame else { continue };
            self.compare(with.cte_tables.len())?;
            let visible = if with.recursive { &with.cte_tables } else { &with.cte_tables[..defined] };
            let names = visible.iter().map(|cte| self.identifier(&cte.alias.name));
            let Some((position, own)) = names.enumerate().find(|(_, own)| self.may_be_same(own, &name))
            else {
                continue;
            };
            // On some servers, these would mean a table.
            if own != name || (position > defined && self.dialect() == Dialect::MySql) {
                return Err(unsupported(format!("whether `{name}` is a table or a common table expression")));
            }
            let cte = &with.cte_tables[position];
            if let Some(expansion) = self.expansions.iter_mut().find(|expansion| ptr::eq(expansion.cte, cte))
            {
                expansion.is_recursive = true;
                return self.unknown_rows().map(Some);
            }
            self.expansions.push(Expansion { cte, is_recursive: false });
            let mut rows =
                self.query(&cte.query, &Env { frame: Frame::With { with, defined: position }, ..*place })?;
            if self.expansions.pop().is_some_and(|expansion| expansion.is_recursive) {
                self.mention(&rows.fields)?;
                rows = self.seal(rows.fields)?;
            }
            return self.rename(rows, &cte.alias).map(Some);
        }
        Ok(None)
    }

    fn table_function(&mut self, name: &ObjectName, args: &[FunctionArg], env: &Env) -> Result<Rows> {
        self.function(name, args.len(), env)?;
        self.arguments(args, env)?;
        self.unknown_rows()
    }

    fn unknown_rows(&mut self) -> Result<Rows> {
        self.seal(vec![Field::new(Label::Several, 0)])
    }

    fn rename(&mut self, rows: Rows, alias: &TableAlias) -> Result<Rows> {
        self.relabel(rows, alias.columns.iter().map(|column| self.label(&column.name)).collect())
    }

    /// Gives the first columns new names.
    fn relabel(&mut self, mut rows: Rows, labels: Vec<Label>) -> Result<Rows> {
        if labels.is_empty() {
            return Ok(rows);
        }
        if !rows.is_counted() {
            self.mention(&rows.fields)?;
            let labels = labels.into_iter().chain([Label::Several]);
            return self.seal(labels.map(|label| Field::new(label, 0)).collect());
        }
        rows.fields.iter_mut().zip(labels).for_each(|(field, label)| field.label = label);
        Ok(rows)
    }
}

fn joined(rows: Rows, name: Option<Name>) -> Joined {
    let range = name.map(|Name { schema, name }| Range { schema, name, fields: rows.fields.clone() });
    let scope = Scope { ranges: range.into_iter().collect(), fields: rows.fields };
    Joined { scope, holds: rows.holds, optional: Vec::new() }
}
