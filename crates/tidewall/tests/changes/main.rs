//! Following a real database's changes, through the server and its command line.

/// Makes a test for each database out of a function that takes an `Engine`.
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            #[test]
            fn mariadb() {
                super::$test(tidewall_testkit::Engine::MariaDb);
            }

            #[test]
            fn postgres() {
                super::$test(tidewall_testkit::Engine::Postgres);
            }
        })+
    };
}

mod audit;
mod batches;
mod check;
mod consistency;
mod groups;
mod history;
mod joins;
mod passwords;
mod queries;
mod reload;
mod rig;
mod shop;
mod stream;
