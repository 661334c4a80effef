//! Checks an origin's sources one after another, within its limits.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep_until};

use crate::connector::Origin;
use crate::schema::Setup;
use crate::table_name::TableName;
use crate::{Definition, DefinitionError, Inspection};

/// A driver gives no count of what it sends, so each step is charged the most that it usually takes.
const STATEMENTS_TO_CONNECT: u32 = 10;
const STATEMENTS_TO_FOLLOW_A_TABLE: u32 = 12;
const BURST: Duration = Duration::from_secs(1);

/// Verifies that changes can be followed. It tries the server once, and keeps one connection for all sources.
#[async_trait]
pub(crate) trait FollowChecker: Send {
    async fn check(&mut self, definition: &Definition) -> Result<Inspection, DefinitionError>;

    async fn setup(&mut self, tables: &[TableName]) -> Option<Setup>;
}

/// From [`Connector::checker`](crate::Connector::checker).
pub struct Checker<'a> {
    origin: &'a dyn Origin,
    following: Option<Box<dyn FollowChecker + 'a>>,
    max_rate: Option<f64>,
    /// When the statements so far would have ended at an even pace.
    paced: Instant,
}

impl<'a> Checker<'a> {
    pub(crate) fn new(
        origin: &'a dyn Origin,
        following: Option<Box<dyn FollowChecker + 'a>>,
        max_rate: Option<f64>,
    ) -> Self {
        let connections = if following.is_some() { 4 } else { 1 };
        let mut checker = Self { origin, following, max_rate, paced: Instant::now() };
        checker.charge(connections * STATEMENTS_TO_CONNECT);
        checker
    }

    /// As [`Connector::inspect`](crate::Connector::inspect).
    pub async fn inspect(&mut self, definition: &Definition) -> Result<Inspection, DefinitionError> {
        definition.invalidated_by.iter().try_for_each(|rule| rule.verify(&definition.key))?;
        self.wait_for(self.origin.statements_in_a_check()).await;
        let mut inspection = self.origin.check(definition).await?;
        let changes = self.inspect_changes(definition).await?;
        inspection.warnings.extend(changes.warnings);
        inspection.tables = changes.tables;
        Ok(inspection)
    }

    /// The `keys-query` that follows from a source's query.
    pub async fn derive_keys_query(&mut self, definition: &Definition) -> Result<String, DefinitionError> {
        self.wait_for(self.origin.statements_in_a_check() + STATEMENTS_TO_CONNECT).await;
        self.origin.derive_keys_query(definition).await
    }

    /// What an administrator must do so that the tables can be followed. There is none if the server does not tell,
    /// or is of a kind that no statement mends; [`inspect`](Self::inspect) then says why.
    pub async fn setup(&mut self, tables: &[&str]) -> Option<Setup> {
        self.wait_for(2 * STATEMENTS_TO_CONNECT + STATEMENTS_TO_FOLLOW_A_TABLE).await;
        let tables: Vec<_> = tables.iter().map(|table| TableName::parse(table)).collect();
        self.following.as_mut()?.setup(&tables).await
    }

    async fn inspect_changes(&mut self, definition: &Definition) -> Result<Inspection, DefinitionError> {
        if self.following.is_some() {
            self.wait_for(STATEMENTS_TO_FOLLOW_A_TABLE).await;
        }
        let Some(following) = &mut self.following else { return Ok(Inspection::default()) };
        let inspection = following.check(definition).await?;
        // Each further table may have a lookup, which is planned as a source is.
        let further_tables = inspection.tables.len().saturating_sub(1) as u32;
        self.charge(further_tables * (STATEMENTS_TO_FOLLOW_A_TABLE + self.origin.statements_in_a_check()));
        Ok(inspection)
    }

    async fn wait_for(&mut self, statements: u32) {
        self.charge(statements);
        if let Some(due) = self.paced.checked_sub(BURST).filter(|&due| due > Instant::now()) {
            sleep_until(due).await;
        }
    }

    fn charge(&mut self, statements: u32) {
        if let Some(rate) = self.max_rate {
            self.paced =
                self.paced.max(Instant::now()) + Duration::from_secs_f64(f64::from(statements) / rate);
        }
    }
}
