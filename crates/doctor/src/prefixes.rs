//! Adding up a sample of keys by prefix.
//!
//! No rule can tell `app:cart:` from `user:alice:`, so a key counts under each of its prefixes, and only
//! those that hold a fair share are kept. They form a tree of bounded size, however many there are in all.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::format;

const MAX_PREFIX_LEN: usize = 64;
const MAX_DEPTH: usize = 6;
const MIN_IDENTIFIER_LEN: usize = 6;
pub(crate) const MAX_SHARES: usize = 32;
/// A prefix that has less of the sample is left out.
const MIN_SHARE: f32 = 0.005;
/// Prefixes that have this much of their parent are named in place of it.
pub(crate) const DOMINANT_SHARE: f32 = 0.8;
pub(crate) const NO_PREFIX: &str = "(no prefix)";

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Amount {
    pub bytes: f32,
    pub keys: f32,
    /// The bytes that have no TTL.
    pub without_ttl: f32,
    /// The bytes that origins gave.
    pub loaded: f32,
}

/// The start of a key, and what it stands for.
pub(crate) struct Sample {
    head: [u8; MAX_PREFIX_LEN],
    len: u8,
    cuts: Cuts,
    pub amount: Amount,
}

/// The lengths of a key's prefixes, and then zeros.
type Cuts = [u8; MAX_DEPTH];

impl Sample {
    /// It only copies, because the caller holds a shard's lock.
    pub fn new(key: &[u8], amount: Amount) -> Self {
        let mut head = [0; MAX_PREFIX_LEN];
        let len = key.len().min(MAX_PREFIX_LEN);
        head[..len].copy_from_slice(&key[..len]);
        Self { head, len: len as u8, cuts: Cuts::default(), amount }
    }

    fn prefix(&self, depth: usize) -> &[u8] {
        &self.head[..self.cuts[depth].into()]
    }
}

fn is_separator(byte: &u8) -> bool {
    matches!(byte, b':' | b'.' | b'_' | b'-' | b'/' | b'|' | b'#' | b' ' | b'=' | b'{' | b'}')
}

/// A prefix ends after separators, or where a word runs into a number. The last never ends in a number,
/// unless it is the only one, and none goes past a long identifier.
fn cuts_of(key: &[u8]) -> Cuts {
    let run = |from: usize, holds: fn(&u8) -> bool| key[from..].iter().take_while(|byte| holds(byte)).count();
    let mut cuts = SmallVec::<[u8; MAX_DEPTH + 1]>::new();
    let mut kept = 1;
    let mut start = run(0, is_separator);
    while cuts.len() < MAX_DEPTH && start < key.len() {
        let end = start + run(start, |byte| !is_separator(byte));
        let part = &key[start..end];
        let word = run(start, |byte| !is_separator(byte) && !byte.is_ascii_digit());
        let has_number = word < part.len();
        // `user` in `user42` is a word, as is `k` in the key `k42`, but not `fade` in `fade01c9`.
        let is_long_enough = word >= 3 || end == key.len() && part[word..].iter().all(u8::is_ascii_digit);
        if has_number && is_long_enough && !part[..word].iter().all(u8::is_ascii_hexdigit) {
            cuts.push((start + word) as u8);
            kept = cuts.len();
        } else if has_number && part.len() >= MIN_IDENTIFIER_LEN {
            break;
        }
        if end < key.len() {
            start = end + run(end, is_separator);
            cuts.push(start as u8);
            kept = if has_number { kept } else { cuts.len() };
        } else {
            if cuts.is_empty() && !has_number {
                cuts.push(end as u8);
            }
            break;
        }
    }
    cuts.truncate(kept);
    std::array::from_fn(|depth| cuts.get(depth).copied().unwrap_or(0))
}

/// Whether a key counts under the prefix of this name.
pub(crate) fn is_under(key: &str, name: &str) -> bool {
    let cuts = cuts_of(&key.as_bytes()[..key.len().min(MAX_PREFIX_LEN)]);
    if name == NO_PREFIX { cuts[0] == 0 } else { key.starts_with(name) }
}

#[derive(Clone, Debug)]
pub(crate) struct Share {
    pub name: Arc<str>,
    /// The length of its parent's name, or 0.
    parent_len: u16,
    pub amount: Amount,
}

/// The largest prefixes, largest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shares {
    pub list: Vec<Share>,
    /// The bytes of the largest that was left out.
    pub cutoff: f32,
}

struct Counted {
    name: Vec<u8>,
    parent_len: usize,
    amount: Amount,
}

impl Shares {
    /// Names that `earlier` has are shared with it.
    pub fn of(samples: &mut [Sample], earlier: &Self) -> Self {
        for sample in &mut *samples {
            sample.cuts = cuts_of(&sample.head[..sample.len.into()]);
        }
        let min_bytes = MIN_SHARE * samples.iter().map(|sample| sample.amount.bytes).sum::<f32>();
        let mut found = Vec::new();
        let mut cutoff = 0.0;
        add_up(samples, 0, min_bytes, &mut found, &mut cutoff);
        // The sort is stable, so no prefix is kept without its parent.
        found.sort_by(|a, b| b.amount.bytes.total_cmp(&a.amount.bytes));
        let share = |found: &Counted| {
            let name = if found.name.is_empty() { NO_PREFIX.into() } else { format::printable(&found.name) };
            Share {
                name: earlier.get(&name).map_or_else(|| name.into(), |known| Arc::clone(&known.name)),
                parent_len: format::printable(&found.name[..found.parent_len]).len() as u16,
                amount: found.amount,
            }
        };
        let cutoff = found.get(MAX_SHARES).map_or(cutoff, |left_out| left_out.amount.bytes);
        Self { list: found.iter().take(MAX_SHARES).map(share).collect(), cutoff }
    }

    pub fn get(&self, name: &str) -> Option<&Share> {
        self.list.iter().find(|share| *share.name == *name)
    }

    /// The prefixes just below `parent`. Those at the top are below `""`.
    pub fn below<'a>(&'a self, parent: &'a str) -> impl Iterator<Item = &'a Share> {
        self.list.iter().filter(move |share| share.name[..share.parent_len.into()] == *parent)
    }

    /// Prefixes that do not overlap, each as long as it can be without leaving much out. Largest first.
    pub fn partition(&self) -> Vec<&Share> {
        let mut open = Vec::from_iter(self.below(""));
        let mut parts = Vec::new();
        while let Some(share) = open.pop() {
            let covered: f32 = self.below(&share.name).map(|child| child.amount.bytes).sum();
            if covered >= DOMINANT_SHARE * share.amount.bytes && covered > 0.0 {
                open.extend(self.below(&share.name));
            } else {
                parts.push(share);
            }
        }
        parts.sort_by(|a, b| b.amount.bytes.total_cmp(&a.amount.bytes).then(a.name.cmp(&b.name)));
        parts
    }
}

fn add_up(samples: &mut [Sample], depth: usize, min_bytes: f32, found: &mut Vec<Counted>, cutoff: &mut f32) {
    samples.sort_unstable_by(|a, b| a.prefix(depth).cmp(b.prefix(depth)));
    for group in samples.chunk_by_mut(|a, b| a.prefix(depth) == b.prefix(depth)) {
        let name = group[0].prefix(depth);
        if depth > 0 && name.is_empty() {
            continue;
        }
        let sum = |of: fn(&Amount) -> f32| group.iter().map(|sample| of(&sample.amount)).sum::<f32>();
        let bytes = sum(|amount| amount.bytes);
        if bytes < min_bytes {
            *cutoff = cutoff.max(bytes);
            continue;
        }
        let keys = sum(|amount| amount.keys);
        let without_ttl = sum(|amount| amount.without_ttl);
        let loaded = sum(|amount| amount.loaded);
        let parent_len = depth.checked_sub(1).map_or(0, |above| group[0].prefix(above).len());
        found.push(Counted {
            name: name.into(),
            parent_len,
            amount: Amount { bytes, keys, without_ttl, loaded },
        });
        if depth + 1 < MAX_DEPTH {
            add_up(group, depth + 1, min_bytes, found, cutoff);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prefixes(key: &str) -> Vec<&str> {
        cuts_of(key.as_bytes()).iter().filter(|&&cut| cut > 0).map(|&cut| &key[..cut.into()]).collect()
    }

    fn shares(keys: impl Iterator<Item: AsRef<[u8]>>) -> Shares {
        let amount = Amount { bytes: 10.0, keys: 1.0, ..Amount::default() };
        Shares::of(&mut Vec::from_iter(keys.map(|key| Sample::new(key.as_ref(), amount))), &Shares::default())
    }

    fn names(shares: &Shares) -> Vec<&str> {
        shares.partition().iter().map(|share| &*share.name).collect()
    }

    #[test]
    fn a_key_is_cut_where_a_person_would_cut_it() {
        let cases: &[(&str, &[&str])] = &[
            ("export:17:csv", &["export:"]),
            (":1:views.cache.abc", &[":1:", ":1:views.", ":1:views.cache."]),
            (":1:abc", &[":1:"]),
            ("sess_8f3a", &["sess_"]),
            ("user123", &["user"]),
            ("k123456", &["k"]),
            ("blob8f3a77", &["blob"]),
            ("jobs", &["jobs"]),
            ("v2:user:7", &["v2:", "v2:user:"]),
            ("tenant42:cart:9", &["tenant", "tenant42:", "tenant42:cart:"]),
            ("{user1}:feed", &["{user"]),
            ("用户:7", &["用户:"]),
            ("page:550e8400-e29b:body:1", &["page:"]),
            ("550e8400-e29b-41d4", &[]),
            ("fade01c9d2", &[]),
            ("12345", &[]),
            ("::", &[]),
            ("", &[]),
        ];
        for (key, expected) in cases {
            assert_eq!(prefixes(key), *expected, "{key}");
            assert_eq!(is_under(key, NO_PREFIX), expected.is_empty(), "{key}");
        }
    }

    #[test]
    fn the_data_decides_how_long_a_prefix_is() {
        let name = |index: usize| {
            String::from_iter([index / 26, index % 26].map(|index| char::from(b'a' + index as u8)))
        };
        let users = (0..600).map(|index| format!("user:{}:profile", name(index)));
        let apps =
            (0..400).map(|index| format!("app:{}:{index}", ["cart", "cart", "cart", "page"][index % 4]));
        assert_eq!(names(&shares(users.chain(apps))), ["user:", "app:cart:", "app:page:"]);
    }

    #[test]
    fn any_keys_give_a_bounded_tree_whose_parts_do_not_overlap() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let alphabet = &b":a1x_\xff\n\xc3\xa9"[..rng.usize(1..10)];
            let longest = rng.usize(1..90);
            let mut key =
                || Vec::from_iter((0..rng.usize(..longest)).map(|_| alphabet[rng.usize(..alphabet.len())]));
            let shares = shares((0..300).map(|_| key()));
            assert!(shares.list.len() <= MAX_SHARES);
            assert!(shares.partition().iter().map(|share| share.amount.keys).sum::<f32>() <= 300.0);
            for share in shares.list.iter().filter(|share| share.parent_len > 0) {
                assert!(shares.get(&share.name[..share.parent_len.into()]).is_some());
            }
        }
    }
}
