//! The start of an origin's URL, as the vendors' clients and applications' frameworks spell it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    MySql,
    Postgres,
    Sqlite,
    Http,
}

/// The program that the URL was written for. A few options mean different things to each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Plain,
    Jdbc,
    MariaDbJdbc,
    SqlAlchemy,
    PyMySql,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Scheme<'a> {
    pub kind: Kind,
    pub style: Style,
    /// What follows the scheme's last colon.
    pub rest: &'a str,
}

impl<'a> Scheme<'a> {
    pub fn of(url: &'a str) -> Option<Self> {
        let (name, rest) = url.split_once(':')?;
        let name = name.to_ascii_lowercase();
        if name == "jdbc" {
            return Self::of_jdbc(rest);
        }
        let (name, style) = match name.split_once('+') {
            None => (&*name, Style::Plain),
            // It asks for a lookup in DNS, and names no driver.
            Some((_, "srv")) => return None,
            Some((name, "pymysql")) => (name, Style::PyMySql),
            Some((name, _driver)) => (name, Style::SqlAlchemy),
        };
        let kind = match name {
            "http" | "https" if style == Style::Plain => Kind::Http,
            name => database_named(name)?,
        };
        Some(Self { kind, style, rest })
    }

    /// A wrapper may stand before the database's name, as in `p6spy:mysql:`, and a mode after it, as in
    /// `mysql:replication:`.
    fn of_jdbc(text: &'a str) -> Option<Self> {
        let (name, rest) = text.split_once(':')?;
        let name = name.to_ascii_lowercase();
        let Some(kind) = database_named(&name) else {
            return Self::of_jdbc(rest).filter(|_| is_word(&name));
        };
        let rest = match rest.split_once(':') {
            Some((mode, after)) if kind == Kind::MySql && is_word(mode) => after,
            _ => rest,
        };
        let style = if name == "mariadb" { Style::MariaDbJdbc } else { Style::Jdbc };
        Some(Self { kind, style, rest })
    }
}

impl Kind {
    pub fn of(url: &str) -> Option<Self> {
        Scheme::of(url).map(|scheme| scheme.kind)
    }

    /// Whether it is a database that is logged in to.
    pub fn has_login(self) -> bool {
        matches!(self, Self::MySql | Self::Postgres)
    }
}

fn database_named(name: &str) -> Option<Kind> {
    match name {
        "mysql" | "mysql2" | "mariadb" => Some(Kind::MySql),
        "postgres" | "postgresql" | "postgis" => Some(Kind::Postgres),
        "sqlite" | "sqlite3" | "file" => Some(Kind::Sqlite),
        _ => None,
    }
}

fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_framework_may_add_to_the_name_of_a_database() {
        for (start, kind, style) in [
            ("MariaDB:", Kind::MySql, Style::Plain),
            ("jdbc:mysql:", Kind::MySql, Style::Jdbc),
            ("jdbc:mariadb:sequential:", Kind::MySql, Style::MariaDbJdbc),
            ("jdbc:aws-wrapper:postgresql:", Kind::Postgres, Style::Jdbc),
            ("postgresql+psycopg:", Kind::Postgres, Style::SqlAlchemy),
            ("mysql+pymysql:", Kind::MySql, Style::PyMySql),
        ] {
            assert_eq!(
                Scheme::of(&format!("{start}//db:1/a")),
                Some(Scheme { kind, style, rest: "//db:1/a" })
            );
        }
        for url in
            ["jdbc:oracle://mysql:1/a", "mysql+srv://db", "prisma+postgres://db", "jdbc:http://db", "db"]
        {
            assert_eq!(Scheme::of(url), None, "{url}");
        }
    }
}
