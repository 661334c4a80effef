//! What the command line says besides the measure.

use std::ffi::OsString;
use std::path::PathBuf;

#[derive(clap::Args, Debug, PartialEq)]
pub struct Options {
    /// The server to measure [default: the one built beside this program]
    #[arg(long, value_name = "PATH")]
    pub tidewall: Option<PathBuf>,
    /// The Valkey server to compare with
    #[arg(long, value_name = "PATH", default_value = "valkey-server")]
    pub valkey: PathBuf,
    /// The Redis server to compare with
    #[arg(long, value_name = "PATH", default_value = "redis-server")]
    pub redis: PathBuf,
    /// The memcached to compare with
    #[arg(long, value_name = "PATH", default_value = "memcached")]
    pub memcached: PathBuf,
    /// Runs only the `workloads`, cases of `scale`, tables of `rows`, or databases of `queries`, `sync`, `strict` and `history` whose names hold this text
    #[arg(long, value_name = "TEXT")]
    pub only: Option<String>,
    /// A trace for `misses` and `sizing`: one key a line, plain or .gz. May be repeated [default: synthetic traces]
    #[arg(long = "trace", value_name = "FILE")]
    pub traces: Vec<PathBuf>,
    /// A database for `rows`, whose tables of 1,000 rows or more are measured [default: made-up tables]
    #[arg(long, value_name = "FILE")]
    pub sqlite: Option<PathBuf>,
    /// Seeds the choice of keys and the synthetic traces
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
}

impl Options {
    /// Flags that give another process the same options.
    pub fn flags(&self) -> Vec<OsString> {
        let mut flags: Vec<(_, OsString)> = vec![
            ("--valkey", (&self.valkey).into()),
            ("--redis", (&self.redis).into()),
            ("--memcached", (&self.memcached).into()),
            ("--seed", self.seed.to_string().into()),
        ];
        flags.extend(self.tidewall.iter().map(|path| ("--tidewall", path.into())));
        flags.extend(self.only.iter().map(|text| ("--only", text.into())));
        flags.extend(self.sqlite.iter().map(|path| ("--sqlite", path.into())));
        flags.extend(self.traces.iter().map(|path| ("--trace", path.into())));
        flags.into_iter().flat_map(|(name, value)| [name.into(), value]).collect()
    }
}
