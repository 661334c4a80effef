//! Memory that has grown fast, and what it has grown in.

use super::{Symptom, last, total};
use crate::format::{about, bytes, code, percent};
use crate::history::{Current, Point};
use crate::prefixes::{Amount, DOMINANT_SHARE, NO_PREFIX, Share, is_under};
use crate::report::Subject;

const MB: f32 = 1_048_576.0;
/// Growth is measured from the highest level of the half minute that ended this many points ago.
const WINDOW: usize = 30;
const MIN_GROWTH: f32 = 16.0 * MB;
/// Clients may always hold this much.
const MIN_BUFFER_GROWTH: f32 = 4.0 * MB;
/// More prefixes than this are better named by their parent.
const MAX_NAMED: usize = 3;

pub(super) fn spikes(points: &[Point], current: &Current) -> Vec<Symptom> {
    let Some(view) = View::new(points, current) else { return Vec::new() };
    let mut prefixes = Vec::new();
    // A prefix that grows as another is deleted is no spike, but it is if it evicts the other.
    let lowest = view.window.iter().map(|point| view.in_keys(point)).fold(f32::INFINITY, f32::min);
    if view.evictions > 0.0 || view.in_keys(view.latest) - lowest >= view.floor / 2.0 {
        for share in view.latest.shares.below("") {
            view.find_spikes(share, &mut prefixes);
        }
    }
    prefixes.sort_by(|a, b| view.growth_of(b).amount().total_cmp(&view.growth_of(a).amount()));
    let mut symptoms: Vec<_> = prefixes.iter().take(MAX_NAMED).map(|share| view.in_prefix(share)).collect();

    let in_keys = view.growth(|point| view.in_keys(point), |point| view.in_keys(point));
    if symptoms.is_empty() && view.is_spike(in_keys) {
        symptoms.push(view.in_many_prefixes(in_keys));
    }
    let in_buffers = view.growth(|point| point.memory.clients as f32, |point| point.memory.clients as f32);
    if view.is_spike(in_buffers) && in_buffers.amount() >= MIN_BUFFER_GROWTH {
        symptoms.push(view.in_buffers(in_buffers));
    }
    symptoms
}

#[derive(Clone, Copy)]
struct Growth {
    from: f32,
    /// The lower of the last two levels, so that neither a passing burst nor one unlucky sample counts.
    sustained: f32,
    to: f32,
}

impl Growth {
    fn amount(self) -> f32 {
        self.sustained - self.from
    }
}

struct View<'a> {
    baseline: &'a [Point],
    /// From the baseline's last point on.
    window: &'a [Point],
    latest: &'a Point,
    current: &'a Current,
    /// What a warm-up loads is no spike.
    counts_loaded: bool,
    evictions: f32,
    floor: f32,
}

impl<'a> View<'a> {
    fn new(points: &'a [Point], current: &'a Current) -> Option<Self> {
        let window = last(points, WINDOW + 1);
        let latest = points.last().filter(|_| points.len() > 2)?;
        // A small limit makes less growth count, but not while most of it is free, as when a cache begins to fill.
        let near_limit = latest.memory.limit.filter(|&limit| latest.memory.used >= limit / 4);
        let least = near_limit.map_or(MIN_GROWTH, |limit| (limit as f32 / 8.0).clamp(MB, MIN_GROWTH));
        Some(Self {
            baseline: last(&points[..=points.len() - window.len()], WINDOW),
            window,
            latest,
            current,
            counts_loaded: !window.iter().any(|point| point.is_warming),
            evictions: total(&window[1..], |point| point.evictions),
            floor: least.max(latest.memory.used as f32 / 20.0),
        })
    }

    fn in_keys(&self, point: &Point) -> f32 {
        let memory = point.memory;
        let loaded = if self.counts_loaded { memory.loaded } else { 0 };
        (memory.without_ttl + memory.with_ttl + memory.index + loaded) as f32
    }

    fn counted(&self, amount: Amount) -> f32 {
        amount.bytes - if self.counts_loaded { 0.0 } else { amount.loaded }
    }

    /// The two functions bound a point's level from above and from below.
    fn growth(&self, at_most: impl Fn(&Point) -> f32, at_least: impl Fn(&Point) -> f32) -> Growth {
        Growth {
            from: self.baseline.iter().map(at_most).fold(0.0, f32::max),
            sustained: last(self.window, 2).iter().map(&at_least).fold(f32::INFINITY, f32::min),
            to: at_least(self.latest),
        }
    }

    fn growth_of(&self, share: &Share) -> Growth {
        let level = |point: &Point| point.shares.get(&share.name).map(|share| self.counted(share.amount));
        self.growth(|point| level(point).unwrap_or(point.shares.cutoff), |point| level(point).unwrap_or(0.0))
    }

    fn is_spike(&self, growth: Growth) -> bool {
        growth.amount() >= self.floor.max(growth.from / 4.0)
    }

    /// Finds the longest prefixes that account for a spike at `share` or below it.
    fn find_spikes(&self, share: &'a Share, prefixes: &mut Vec<&'a Share>) {
        if self.is_spike(self.growth_of(share)) {
            return self.narrow(share, prefixes);
        }
        for child in self.latest.shares.below(&share.name) {
            self.find_spikes(child, prefixes);
        }
    }

    /// Finds the longest prefixes that account for the growth of `share`.
    fn narrow(&self, share: &'a Share, prefixes: &mut Vec<&'a Share>) {
        let growth = self.growth_of(share);
        let children = self.latest.shares.below(&share.name);
        let most = DOMINANT_SHARE * growth.amount();
        let stands_out = |growth: Growth| self.is_spike(growth) || growth.amount() >= most;
        let causes: Vec<_> = children.filter(|child| stands_out(self.growth_of(child))).collect();
        let explained: f32 = causes.iter().map(|child| self.growth_of(child).amount()).sum();
        if (1..=MAX_NAMED).contains(&causes.len()) && explained >= most {
            for child in causes {
                self.narrow(child, prefixes);
            }
        } else {
            prefixes.push(share);
        }
    }

    fn in_prefix(&self, share: &Share) -> Symptom {
        let name = &*share.name;
        let amount = share.amount;
        let growth = self.growth_of(share);
        let what = if name == NO_PREFIX {
            "Keys with no prefix".into()
        } else {
            format!("Keys under {}", code(name))
        };
        let mut evidence = vec![match amount.keys {
            ..1.5 => "It is one key.".into(),
            keys => {
                format!("There are about {} of them, of {} each.", about(keys), bytes(amount.bytes / keys))
            }
        }];
        let mut remedies = Vec::new();
        let is_big = |bytes: u64| bytes as f32 >= MB.min(growth.amount() / 4.0).max(growth.amount() / 50.0);
        let under = self.current.big_keys.iter().filter(|big| is_under(&big.key, name));
        for big in under.filter(|big| is_big(big.bytes)).take(MAX_NAMED) {
            let key = code(&big.key);
            let size = bytes(big.bytes as f32);
            evidence.push(format!("The big key {key} in database {} is a {} of {size}.", big.db, big.kind));
            remedies = vec!["Trim, split or UNLINK the big keys."];
        }
        if amount.without_ttl >= amount.bytes / 2.0 {
            evidence
                .push(format!("{} of these bytes have no TTL.", percent(amount.without_ttl, amount.bytes)));
        }
        remedies.push(if amount.loaded >= amount.bytes / 2.0 {
            evidence.push("A source loaded them from its origin.".into());
            "Look for a client that reads every row, or give the source a shorter `ttl` or fewer `columns`."
        } else if amount.without_ttl >= amount.bytes / 2.0 {
            "Give these keys a TTL where they are written; MONITOR shows which client writes them."
        } else {
            "If this is not expected, find the writer with MONITOR, and write less or shorten the TTL."
        });
        self.symptom(name, &what, growth, evidence, remedies.join(" "))
    }

    /// No prefix has a spike of its own.
    fn in_many_prefixes(&self, growth: Growth) -> Symptom {
        let tops = self.latest.shares.below("").map(|share| (share, self.growth_of(share).amount()));
        if let Some((share, _)) =
            tops.filter(|top| top.1 >= growth.amount() / 3.0).max_by(|a, b| a.1.total_cmp(&b.1))
        {
            let mut prefixes = Vec::new();
            self.narrow(share, &mut prefixes);
            return self.in_prefix(prefixes[0]);
        }
        let without_ttl =
            self.growth(|point| point.memory.without_ttl as f32, |point| point.memory.without_ttl as f32);
        let mut evidence = vec!["No prefix accounts for a third of it.".into()];
        let mut remedy = "MONITOR shows what is being written, and by which client.".to_owned();
        if without_ttl.amount() >= growth.amount() / 2.0 {
            evidence.push(format!(
                "{} of the new bytes have no TTL.",
                percent(without_ttl.amount(), growth.amount())
            ));
            remedy += " Give those keys a TTL.";
        }
        self.symptom("(many prefixes)", "Keys under many prefixes", growth, evidence, remedy)
    }

    fn in_buffers(&self, growth: Growth) -> Symptom {
        let largest_client = self.current.largest_client.iter();
        let evidence = largest_client
            .map(|(client, held)| format!("The client {} holds {}.", code(client), bytes(*held as f32)));
        let remedy = "Look in CLIENT LIST for clients that do not read their replies, or that send huge requests. \
                      CLIENT KILL ID closes one.";
        self.symptom("(client buffers)", "Client buffers", growth, evidence.collect(), remedy.into())
    }

    fn symptom(
        &self,
        prefix: &str,
        what: &str,
        growth: Growth,
        mut evidence: Vec<String>,
        mut remedy: String,
    ) -> Symptom {
        let used = self.latest.memory.used as f32;
        evidence.push(match self.latest.memory.limit.map(|limit| limit as f32) {
            Some(limit) => format!("Memory is at {}, {} of `maxmemory`.", bytes(used), percent(used, limit)),
            None => {
                remedy += " Set `maxmemory`, so that a spike cannot exhaust the machine.";
                format!("Memory is at {}, with no limit.", bytes(used))
            }
        });
        if self.evictions > 0.0 {
            evidence.push(format!("About {} keys were evicted meanwhile.", about(self.evictions)));
        }
        let seconds = total(&self.window[1..], |point| point.seconds).ceil();
        let from = bytes(growth.from);
        let to = bytes(growth.to);
        Symptom {
            kind: "memory-spike",
            subject: Subject { prefix: Some(prefix.into()), ..Subject::default() },
            severity: growth.to - growth.from,
            message: format!("{what} grew from {from} to {to} within {seconds:.0} s."),
            evidence,
            remedy,
            ..Symptom::default()
        }
    }
}
