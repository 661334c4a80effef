//! A folder to run `init` in, and the databases to point it at.

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;
use tidewall_testkit::{Database, MariaDb, Node, NodeBuilder, Postgres, free_port};

pub const TIDEWALL: &str = env!("CARGO_BIN_EXE_tidewall");

pub struct Folder {
    pub folder: TempDir,
    environment: Vec<(String, String)>,
}

impl Folder {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), environment: Vec::new() }
    }

    pub fn export(&mut self, name: &str, value: &str) {
        self.environment.push((name.into(), value.into()));
    }

    /// Gives all that it printed.
    #[track_caller]
    pub fn init(&self, url: &str, tables: &[&str]) -> String {
        self.run(0, &init_arguments(url, tables))
    }

    /// Gives the error, having made sure that there is no file.
    #[track_caller]
    pub fn refusal(&self, url: &str, tables: &[&str]) -> String {
        let error = self.run(1, &init_arguments(url, tables));
        assert!(!self.folder.path().join("tidewall.toml").exists());
        error
    }

    #[track_caller]
    pub fn run(&self, status: i32, arguments: &[&str]) -> String {
        let mut command = Command::new(TIDEWALL);
        command.args(arguments).current_dir(&self.folder).envs(self.environment.clone());
        let Output { status: ended, stdout, stderr } = command.output().unwrap();
        let printed = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert_eq!(ended.code(), Some(status), "{printed}");
        printed
    }

    pub fn file(&self) -> String {
        fs::read_to_string(self.folder.path().join("tidewall.toml")).unwrap()
    }

    pub fn write(&self, text: &str) {
        fs::write(self.folder.path().join("tidewall.toml"), text).unwrap();
    }

    /// Uncomments each offered source, from its heading to the next empty line.
    pub fn take_offers(&self) {
        let mut is_inside = false;
        let mut text = String::new();
        for line in self.file().split_inclusive('\n') {
            is_inside = line.starts_with("# [sources.") || is_inside && line != "\n";
            text += if is_inside { &line[2..] } else { line };
        }
        self.write(&text);
    }

    /// Checks the file, which must raise no warning, and serves it.
    #[track_caller]
    pub fn serve(&self) -> Node {
        let checked = self.run(0, &["check", "tidewall.toml"]);
        assert!(!checked.contains("warning"), "{checked}");
        self.serve_unchecked()
    }

    pub fn serve_unchecked(&self) -> Node {
        let node = Node::builder(TIDEWALL).config(self.file());
        let node = node.flags(["--http", &format!("127.0.0.1:{}", free_port())]);
        self.environment.iter().fold(node, |node, (name, value)| NodeBuilder::env(node, name, value)).start()
    }
}

fn init_arguments<'a>(url: &'a str, tables: &[&'a str]) -> Vec<&'a str> {
    ["init", url].into_iter().chain(tables.iter().flat_map(|table| ["--table", table])).collect()
}

/// A database with default settings. Its SQL quotes names in double quotes.
pub enum Plain {
    Server(Database),
    Sqlite(TempDir),
}

impl Plain {
    pub fn each() -> impl Iterator<Item = Self> {
        [Self::sqlite, Self::mariadb, Self::postgres].into_iter().map(|start| start())
    }

    pub fn sqlite() -> Self {
        Self::Sqlite(TempDir::new().unwrap())
    }

    pub fn mariadb() -> Self {
        Self::Server(Database::MariaDb(MariaDb::start()))
    }

    pub fn postgres() -> Self {
        Self::Server(Database::Postgres(Postgres::start()))
    }

    pub fn url(&self) -> String {
        match self {
            Self::Server(server) => server.url(),
            Self::Sqlite(folder) => format!("sqlite://{}/shop.db", folder.path().display()),
        }
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) {
        match self {
            Self::Server(Database::MariaDb(db)) => {
                drop(db.sql(&format!("SET sql_mode = 'ANSI_QUOTES'; {sql}")))
            }
            Self::Server(server) => drop(server.sql(sql)),
            Self::Sqlite(folder) => {
                rusqlite::Connection::open(folder.path().join("shop.db"))
                    .unwrap()
                    .execute_batch(sql)
                    .unwrap();
            }
        }
    }
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
