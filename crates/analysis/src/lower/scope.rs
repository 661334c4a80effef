//! The names that an expression can see.

use sqlparser::ast::With;

use crate::facts::Var;

/// A column of a table, of a join or of a query's result.
#[derive(Clone, Debug)]
pub(super) struct Field {
    pub label: Label,
    pub var: Var,
    pub is_nullable: bool,
    pub is_invisible: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Label {
    /// In lower case on MySQL.
    Named(String),
    /// The database chooses its name, so any name may mean it.
    Unnamed,
    /// It stands for an unknown number of unnamed columns, as those of a function in FROM.
    Several,
    /// USING has merged it with a column of the join's other side.
    Merged,
}

impl Field {
    pub fn new(label: Label, var: Var) -> Self {
        Self { label, var, is_nullable: true, is_invisible: false }
    }

    pub fn name(&self) -> Option<&str> {
        match &self.label {
            Label::Named(name) => Some(name),
            _ => None,
        }
    }
}

/// An item of a select list.
pub(super) struct Output {
    pub field: Field,
    /// The column that it merely repeats.
    pub source: Option<Field>,
}

/// What a qualifier can name.
#[derive(Clone)]
pub(super) struct Range {
    pub schema: Option<String>,
    pub name: String,
    pub fields: Vec<Field>,
}

/// The columns of a FROM clause, or of a part of one.
#[derive(Clone, Default)]
pub(super) struct Scope {
    pub ranges: Vec<Range>,
    /// What a bare name can mean, in the order of `*`.
    pub fields: Vec<Field>,
}

impl Scope {
    pub fn make_nullable(&mut self) {
        let qualified = self.ranges.iter_mut().flat_map(|range| &mut range.fields);
        qualified.chain(&mut self.fields).for_each(|field| field.is_nullable = true);
    }
}

/// A chain of frames, innermost first.
#[derive(Clone, Copy)]
pub(super) struct Env<'a> {
    pub frame: Frame<'a>,
    pub parent: Option<&'a Env<'a>>,
    /// The schema of bare table and function names.
    pub default_schema: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub(super) enum Frame<'a> {
    /// No column beyond it can be seen.
    Barrier,
    /// `defined` counts the table expressions that precede the place.
    With {
        with: &'a With,
        defined: usize,
    },
    Columns(&'a Scope),
    /// A select list whose aliases MySQL may prefer to columns.
    Aliases(&'a [Output]),
}

impl<'a> Env<'a> {
    pub fn root(default_schema: Option<&'a str>) -> Self {
        Self { frame: Frame::Barrier, parent: None, default_schema }
    }

    pub fn push(&'a self, frame: Frame<'a>) -> Self {
        Self { frame, parent: Some(self), default_schema: self.default_schema }
    }

    pub fn chain(&'a self) -> impl Iterator<Item = &'a Env<'a>> {
        std::iter::successors(Some(self), |env| env.parent)
    }

    /// The frames whose columns can be seen.
    pub fn visible(&'a self) -> impl Iterator<Item = Frame<'a>> {
        self.chain().map(|env| env.frame).take_while(|frame| !matches!(frame, Frame::Barrier))
    }
}
