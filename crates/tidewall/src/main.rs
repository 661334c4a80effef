//! A cache that speaks Redis and keeps the database behind it alive.

mod allocator;
mod cli;
mod config;
mod demo;
mod hidden_keys;
mod query_counter;
mod serve;
mod web;

fn main() -> std::process::ExitCode {
    #[allow(unsafe_code)]
    // SAFETY: nothing has run yet that could start a thread.
    unsafe {
        allocator::configure();
    }
    cli::run()
}
