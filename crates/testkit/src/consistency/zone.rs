//! The model of the table: what each key should read as, and what it has read as since the last quiet point.
//!
//! The table is divided into zones that share no key. A writer holds a zone for a whole transaction, so
//! the model is exact, although any connection may write any row.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use crate::Rows;

const IDS: u64 = 16;
const TEAMS: u64 = 8;

pub(super) const SOURCES: [&str; 3] = ["account", "login", "team"];
pub(super) const SELECT_ROWS: &str = "SELECT id, login, team, stamp FROM accounts";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Account(u64),
    Login(u64),
    Team(u64),
}

impl Key {
    pub fn name(self) -> String {
        match self {
            Self::Account(id) => format!("account:{id}"),
            Self::Login(login) => format!("login:u{login}"),
            Self::Team(team) => format!("team:{team}"),
        }
    }

    pub fn zone(self) -> usize {
        (match self {
            Self::Account(number) | Self::Login(number) => number / IDS,
            Self::Team(team) => team / TEAMS,
        }) as usize
    }

    pub fn all_in(zone: usize) -> impl Iterator<Item = Self> {
        let rows = ids(zone).map(Self::Account).chain(ids(zone).map(Self::Login));
        rows.chain(teams(zone).map(Self::Team))
    }
}

/// A zone's ids, which are also the numbers of its logins.
pub(super) fn ids(zone: usize) -> Range<u64> {
    zone as u64 * IDS..(zone as u64 + 1) * IDS
}

pub(super) fn teams(zone: usize) -> Range<u64> {
    zone as u64 * TEAMS..(zone as u64 + 1) * TEAMS
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Row {
    pub login: u64,
    pub team: u64,
    /// No two statements write the same, so a value tells which one it came from.
    pub stamp: u64,
}

impl Row {
    pub fn as_sql(self, id: u64) -> String {
        format!("({id}, 'u{}', {}, {})", self.login, self.team, self.stamp)
    }
}

pub(super) type Accounts = BTreeMap<u64, Row>;

/// Reads the result of [`SELECT_ROWS`].
pub(super) fn parse(rows: &Rows) -> Accounts {
    let account = |row: &Vec<String>| {
        let number = |column: usize| row[column].trim_start_matches('u').parse().expect("a number");
        (number(0), Row { login: number(1), team: number(2), stamp: number(3) })
    };
    rows.iter().map(account).collect()
}

/// A key, and its value or nil.
pub(super) type Reading = (Key, Option<String>);

pub(super) struct Zone {
    pub number: usize,
    accounts: Accounts,
    history: HashSet<Reading>,
}

impl Zone {
    pub fn new(number: usize, accounts: Accounts) -> Self {
        let mut zone = Self { number, accounts, history: HashSet::new() };
        zone.forget_history();
        zone
    }

    pub fn accounts(&self) -> &Accounts {
        &self.accounts
    }

    pub fn commit(&mut self, accounts: Accounts) {
        self.accounts = accounts;
        let readings: Vec<_> = self.readings().collect();
        self.history.extend(readings);
    }

    pub fn has_had(&self, reading: &Reading) -> bool {
        self.history.contains(reading)
    }

    pub fn forget_history(&mut self) {
        self.history = self.readings().collect();
    }

    pub fn readings(&self) -> impl Iterator<Item = Reading> {
        Key::all_in(self.number).map(|key| (key, self.value(key)))
    }

    fn value(&self, key: Key) -> Option<String> {
        let stamp = |row: &Row| row.stamp.to_string();
        match key {
            Key::Account(id) => self.accounts.get(&id).map(stamp),
            Key::Login(login) => self.accounts.values().find(|row| row.login == login).map(stamp),
            Key::Team(team) => {
                let members = self.accounts.iter().filter(|(_, row)| row.team == team);
                let objects: Vec<_> =
                    members.map(|(id, row)| format!(r#"{{"id":{id},"stamp":{}}}"#, row.stamp)).collect();
                Some(format!("[{}]", objects.join(",")))
            }
        }
    }
}
