//! A shop's schema, and a caller that fills the catalog from it. The fuzz target uses it too.

use tidewall_analysis::{
    Analysis, Binding, Catalog, Column, Comparison, Dialect, Fold, Function, FunctionBody, FunctionKind,
    Name, Need, Outcome, Parameter, Refusal, Relation, Statement, Table, View, analyse,
};

/// A column is an integer unless a type follows its colon. `?` makes it nullable, `~` virtual and `-` invisible.
/// The primary key and the other indexes follow, each after a bar.
const TABLES: &[(&str, &str)] = &[
    ("users", "id name:text login:ci invited_by? visits | id | login | invited_by"),
    ("categories", "id name:text | id"),
    ("products", "id category_id? name:text price maker_id | id | category_id"),
    ("makers", "id name:text | id"),
    ("orders", "id user_id status:text day:date | id | user_id"),
    ("items", "id order_id product_id quantity | id | order_id | product_id"),
    ("bans", "user_id by_id? | user_id"),
    ("messages", "id sender receiver body:text | id | sender | receiver"),
    ("accounts", "tenant id name:text | tenant id"),
    ("invoices", "tenant id account_id | tenant id | tenant account_id"),
    ("charges", "tenant invoice_id amount | | tenant invoice_id"),
    ("things", "id:binary token:uuid cost:decimal weight:float code:odd twice~ half | id"),
    ("visits", "secret- user_id login:ci alias:text | | user_id | login"),
    ("notes", "user_id order_id body:text | | user_id"),
    ("guarded", "id user_id maker_id | id | maker_id"),
];

const POLICY: &str = "NOT EXISTS (SELECT 1 FROM bans WHERE bans.user_id = guarded.user_id)";

pub struct Schema {
    pub dialect: Dialect,
    /// Names and queries.
    pub views: Vec<(String, String)>,
}

impl Schema {
    pub fn new(dialect: Dialect) -> Self {
        let catalogue = "SELECT p.id, p.name, p.price, c.name AS category FROM products p \
            JOIN categories c ON c.id = p.category_id";
        Self { dialect, views: Vec::new() }.with_view("catalogue", catalogue)
    }

    pub fn with_view(mut self, name: &str, sql: &str) -> Self {
        self.views.push((name.into(), sql.into()));
        self
    }

    /// `sql` has placeholders such as `{id}`, which is an integer, or `{id:text}`.
    pub fn analyse(&self, sql: &str) -> Result<Analysis, Refusal> {
        let statement = self.statement(sql);
        let mut catalog = Catalog::default();
        loop {
            match analyse(&statement, &catalog)? {
                Outcome::Done(analysis) => return Ok(analysis),
                Outcome::Needs(Need::Relation(name)) => {
                    assert!(catalog.relations.insert(name.clone(), self.relation(&name)).is_none());
                }
                Outcome::Needs(Need::Function(name)) => {
                    assert!(catalog.functions.insert(name.clone(), self.function(&name.name)).is_none());
                }
            }
        }
    }

    pub fn statement(&self, template: &str) -> Statement {
        let mut statement = Statement {
            dialect: self.dialect,
            sql: String::new(),
            placeholders: Vec::new(),
            parameters: Vec::new(),
        };
        let mut rest = template;
        while let Some((before, after)) = rest.split_once('{')
            && let Some((inside, after)) = after.split_once('}')
        {
            let (name, binding) = inside.split_once(':').unwrap_or((inside, ""));
            let placeholder =
                statement.placeholders.iter().position(|known| known == name).unwrap_or_else(|| {
                    statement.placeholders.push(name.into());
                    statement.placeholders.len() - 1
                });
            statement.parameters.push(Parameter { placeholder, binding: binding_named(binding) });
            statement.sql += before;
            statement.sql += &match self.dialect {
                Dialect::MySql => "?".into(),
                Dialect::Postgres => format!("${}", statement.parameters.len()),
            };
            rest = after;
        }
        statement.sql += rest;
        statement
    }

    fn relation(&self, wanted: &Name) -> Relation {
        let name = Name { schema: Some("shop".into()), name: wanted.name.clone() };
        if let Some((_, sql)) = self.views.iter().find(|(own, _)| *own == name.name) {
            let default_schema = name.schema.clone().filter(|_| self.dialect == Dialect::MySql);
            return Relation::View(View { name, sql: sql.clone(), columns: Vec::new(), default_schema });
        }
        match TABLES.iter().find(|(own, _)| *own == name.name) {
            Some((_, definition)) => Relation::Table(table(name, definition)),
            None => Relation::Unavailable("it does not exist".into()),
        }
    }

    fn function(&self, name: &str) -> Function {
        use {FunctionBody::*, FunctionKind::*};
        let (kind, body) = match name {
            _ if self.dialect == Dialect::MySql => (Scalar, MayReadTables),
            "count" | "sum" | "avg" | "min" | "max" | "string_agg" | "json_agg" | "rank" => {
                (Aggregate, BuiltIn)
            }
            "generate_series" | "unnest" | "jsonb_each" => (Set, BuiltIn),
            "group_concat" => (Aggregate, Pure),
            "placed" => (Scalar, MayReadTables),
            _ => (Scalar, BuiltIn),
        };
        Function { kind, body }
    }
}

fn binding_named(name: &str) -> Binding {
    match name {
        "text" => Binding::Text,
        "uuid" => Binding::Uuid,
        "bytes" => Binding::UuidBytes,
        "typed" => Binding::Typed,
        "spelled" => Binding::Spelled,
        _ => Binding::Integer,
    }
}

fn table(name: Name, definition: &str) -> Table {
    let mut sections = definition.split('|');
    let columns: Vec<_> = sections.next().unwrap().split_whitespace().map(column).collect();
    let position = |name: &str| columns.iter().position(|column| column.name == name).unwrap();
    let mut indexes: Vec<Vec<_>> =
        sections.map(|index| index.split_whitespace().map(position).collect()).collect();
    let policies = if name.name == "guarded" { vec![POLICY.into()] } else { Vec::new() };
    Table { name, columns, primary_key: indexes.remove(0), indexes, policies }
}

fn column(definition: &str) -> Column {
    let (name, kind) = definition.split_once(':').unwrap_or((definition, ""));
    let text = |fold| Comparison::Text { collation: kind.into(), fold };
    let comparison = match kind {
        "" => Comparison::Integer,
        "text" => text(Some(Fold::Exact)),
        "ci" => text(Some(Fold::Collation)),
        "odd" => text(None),
        "binary" => Comparison::Binary,
        "uuid" => Comparison::Uuid,
        "date" => Comparison::Exact(kind.into()),
        "decimal" => Comparison::Inexact(kind.into()),
        _ => Comparison::Other,
    };
    Column {
        name: name.trim_end_matches(['?', '~', '-']).into(),
        comparison,
        is_nullable: name.ends_with('?'),
        is_virtual: name.ends_with('~'),
        is_invisible: name.ends_with('-'),
    }
}
