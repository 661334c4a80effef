//! Sequences of reads, from files or made up.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use flate2::read::MultiGzDecoder;

use crate::keys::{YCSB_SKEW, zipf};
use crate::lab::Lab;

const READS: usize = 500_000;
const KEYS: u64 = 50_000;

pub struct Trace {
    pub name: String,
    /// One key a line.
    text: Vec<u8>,
}

impl Trace {
    pub fn read(path: &Path) -> Result<Self> {
        let mut text = Vec::new();
        let mut read = || -> io::Result<usize> {
            let mut file = File::open(path)?;
            if path.extension().is_some_and(|extension| extension == "gz") {
                return MultiGzDecoder::new(file).read_to_end(&mut text);
            }
            file.read_to_end(&mut text)
        };
        read().with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(!text.trim_ascii().is_empty(), "{} has no keys", path.display());
        Ok(Self { name: path.file_prefix().unwrap_or_default().display().to_string(), text })
    }

    pub fn reads(&self) -> Vec<&[u8]> {
        self.text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|key| !key.is_empty()).collect()
    }

    fn of(name: &str, numbers: impl Iterator<Item = u64>) -> Self {
        let text: String = numbers.take(READS).map(|number| format!("{number}\n")).collect();
        Self { name: name.into(), text: text.into() }
    }
}

pub fn given_or_synthetic(lab: &Lab) -> Result<Vec<Trace>> {
    let files = &lab.options.traces;
    if files.is_empty() {
        Ok(synthetic(lab.seed))
    } else {
        files.iter().map(|file| Trace::read(file)).collect()
    }
}

fn synthetic(seed: u64) -> Vec<Trace> {
    let popular = |keys| (0..).zip(zipf(keys, YCSB_SKEW, seed));
    // A fifth of the reads come in runs of 10,000 keys that are never read again.
    let with_scans =
        popular(KEYS).map(|(index, number)| if index % 50_000 < 40_000 { number } else { KEYS + index });
    // Every 50,000 reads, all keys give way to new ones.
    let shifting = popular(KEYS / 2).map(|(index, number)| number + index / 50_000 * KEYS);
    vec![
        Trace::of("Zipf", zipf(KEYS, YCSB_SKEW, seed)),
        Trace::of("Zipf with scans", with_scans),
        Trace::of("Loop", (0..KEYS).cycle()),
        Trace::of("Shifting working set", shifting),
        Trace::of("Recency-biased", recent(seed)),
    ]
}

/// A new key comes every fifth read, and a key's chance of being read halves every 4,000 new ones. How often
/// it was read says nothing, so no policy can do much better than LRU.
fn recent(seed: u64) -> impl Iterator<Item = u64> {
    let mut random = Rng::with_seed(seed);
    (5 * KEYS..).map(move |index| (index / 5).saturating_sub((-4000.0 * (1.0 - random.f64()).log2()) as u64))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn a_trace_reads_the_same_plain_and_compressed() {
        let folder = tempfile::tempdir().unwrap();
        let text = b"a\r\nb c\n\na\n";
        let [plain, compressed] = ["web.txt", "web.txt.gz"].map(|name| folder.path().join(name));
        std::fs::write(&plain, text).unwrap();
        GzEncoder::new(File::create(&compressed).unwrap(), Compression::fast()).write_all(text).unwrap();
        for trace in [plain, compressed].map(|path| Trace::read(&path).unwrap()) {
            assert_eq!((trace.name.as_str(), trace.reads()), ("web", vec![&b"a"[..], b"b c", b"a"]));
        }
    }
}
