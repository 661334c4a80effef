//! Random transactions, each with the rows that it should leave.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;

use super::zone::{Accounts, Row, Zone, ids, teams};

static NEXT_STAMP: AtomicU64 = AtomicU64::new(1);

pub(super) struct Transaction {
    pub statements: Vec<String>,
    /// The zone's rows once it has committed, or nothing if it rolls back.
    pub outcome: Option<Accounts>,
}

impl Transaction {
    pub fn random(zone: &Zone, random: &mut Rng) -> Self {
        let mut pending = PendingRows { zone: zone.number, accounts: zone.accounts().clone(), random };
        let (statements, commits) = match pending.random.u8(..10) {
            0..5 => (vec![pending.change()], true),
            5..7 => {
                let changes = (0..pending.random.u8(2..5)).map(|_| pending.change());
                (["BEGIN".into()].into_iter().chain(changes).chain(["COMMIT".into()]).collect(), true)
            }
            7 => {
                let kept = pending.change();
                let accounts = pending.accounts.clone();
                let undone = pending.change();
                pending.accounts = accounts;
                let statements =
                    ["BEGIN", &kept, "SAVEPOINT s", &undone, "ROLLBACK TO SAVEPOINT s", "COMMIT"];
                (statements.map(String::from).into(), true)
            }
            _ => (vec!["BEGIN".into(), pending.change(), pending.change(), "ROLLBACK".into()], false),
        };
        Self { statements, outcome: commits.then_some(pending.accounts) }
    }
}

/// A zone's first rows. They leave ids that the gate has never heard of.
pub(super) fn first_rows(zone: usize, random: &mut Rng) -> Accounts {
    let mut pending = PendingRows { zone, accounts: Accounts::new(), random };
    for _ in 0..ids(zone).count() * 5 / 8 {
        pending.insert();
    }
    pending.accounts
}

/// A zone's rows as one transaction sees them.
struct PendingRows<'a> {
    zone: usize,
    accounts: Accounts,
    random: &'a mut Rng,
}

impl PendingRows<'_> {
    /// Applies a change, and gives its SQL.
    fn change(&mut self) -> String {
        loop {
            let statement = match self.random.u8(..9) {
                0..2 => self.insert(),
                2..4 => self.delete(),
                4 => self.update_team(),
                _ => self.update(),
            };
            if let Some(statement) = statement {
                return statement;
            }
        }
    }

    fn insert(&mut self) -> Option<String> {
        let id = self.free_id()?;
        let row = Row { login: self.free_login()?, team: self.any_team(), stamp: new_stamp() };
        self.accounts.insert(id, row);
        Some(format!("INSERT INTO accounts VALUES {}", row.as_sql(id)))
    }

    fn delete(&mut self) -> Option<String> {
        let id = self.used_id()?;
        self.accounts.remove(&id);
        Some(format!("DELETE FROM accounts WHERE id = {id}"))
    }

    /// Changes the value, and maybe one of the three columns that spell keys.
    fn update(&mut self) -> Option<String> {
        let id = self.used_id()?;
        let mut new_id = id;
        let mut row = Row { stamp: new_stamp(), ..self.accounts[&id] };
        let key_change = match self.random.u8(..5) {
            0 => {
                new_id = self.free_id()?;
                format!(", id = {new_id}")
            }
            1 => {
                row.login = self.free_login()?;
                format!(", login = 'u{}'", row.login)
            }
            2 => {
                row.team = self.any_team();
                format!(", team = {}", row.team)
            }
            _ => String::new(),
        };
        self.accounts.remove(&id);
        self.accounts.insert(new_id, row);
        Some(format!("UPDATE accounts SET stamp = {}{key_change} WHERE id = {id}", row.stamp))
    }

    /// One statement for several rows.
    fn update_team(&mut self) -> Option<String> {
        let member = self.used_id()?;
        let team = self.accounts[&member].team;
        let stamp = new_stamp();
        for row in self.accounts.values_mut().filter(|row| row.team == team) {
            row.stamp = stamp;
        }
        Some(format!("UPDATE accounts SET stamp = {stamp} WHERE team = {team}"))
    }

    fn used_id(&mut self) -> Option<u64> {
        self.random.choice(self.accounts.keys().copied())
    }

    fn free_id(&mut self) -> Option<u64> {
        self.random.choice(Vec::from_iter(ids(self.zone).filter(|id| !self.accounts.contains_key(id))))
    }

    fn free_login(&mut self) -> Option<u64> {
        let is_free = |login: &u64| self.accounts.values().all(|row| row.login != *login);
        self.random.choice(Vec::from_iter(ids(self.zone).filter(is_free)))
    }

    fn any_team(&mut self) -> u64 {
        self.random.u64(teams(self.zone))
    }
}

fn new_stamp() -> u64 {
    NEXT_STAMP.fetch_add(1, Relaxed)
}
