//! Every kind of origin, against the real thing.

/// Runs each named test once for each kind of origin.
macro_rules! suite {
    ($($module:ident: $kind:ident),+ => $tests:tt) => {
        $(suite!(@one $module $kind $tests);)+
    };
    (@one $module:ident $kind:ident [$($test:ident),+ $(,)?]) => {
        mod $module {
            $(#[test]
            fn $test() {
                super::$test(crate::rig::Kind::$kind);
            })+
        }
    };
}

mod balancer;
mod batches;
mod certificates;
mod check;
mod check_limits;
mod databases;
mod every_origin;
mod hosts;
mod http;
mod identity;
mod kept_alive;
mod listings;
mod logins;
mod mysql;
mod named;
mod postgres;
mod reach;
mod render;
mod rig;
mod servers;
mod sqlite;
mod statements;
mod tls;
mod urls;
