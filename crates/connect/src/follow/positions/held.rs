//! The transactions that loads may not see yet, in bounded memory.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::servers::{View, Visibility};
use crate::follow::Invalidations;

/// Past this, keys give way to flushes of their sources.
const MAX_BYTES: usize = 8 << 20;
/// For the nodes of an entry's maps, which are mostly empty.
const ENTRY_BYTES: usize = 2048;
const COMMIT_BYTES: usize = 160;
/// In a longer queue, transactions that arrive within [`MERGE_SPAN`] share an entry.
const MERGE_FROM_LEN: usize = 256;
const MERGE_SPAN: Duration = Duration::from_millis(50);

pub(super) enum News {
    Changed(Invalidations),
    /// The source with this index is followed.
    Followed(usize),
}

/// Where news goes when its time has come.
pub(super) trait Outlet {
    /// It may be visible already, and will be released later all the same.
    fn anticipate(&mut self, invalidations: &Invalidations);

    fn release(&mut self, news: News);
}

pub(super) struct Held<C, V> {
    /// Oldest first.
    entries: VecDeque<Entry<C>>,
    /// The latest, and when it was asked for.
    view: Option<(V, Instant)>,
    arrivals: u64,
    bytes: usize,
}

struct Entry<C> {
    /// How many arrived before it.
    number: u64,
    news: News,
    /// Those that are not known to be visible, with their times of arrival.
    commits: Vec<(C, Instant)>,
    is_merged: bool,
    arrived_at: Instant,
    /// About when it was committed.
    committed_at: Instant,
    visibility: Visibility,
    /// When the view that said so was asked for.
    judged_at: Instant,
    was_anticipated: bool,
}

impl<C, V: View<C>> Held<C, V> {
    pub fn new() -> Self {
        Self { entries: VecDeque::new(), view: None, arrivals: 0, bytes: 0 }
    }

    pub fn push(&mut self, commit: C, mut news: News, committed_at: Instant, outlet: &mut impl Outlet) {
        if let News::Changed(invalidations) = &mut news
            && self.bytes > MAX_BYTES
        {
            invalidations.coarsen();
        }
        let now = Instant::now();
        let mut entry = Entry {
            number: self.arrivals,
            news,
            commits: vec![(commit, now)],
            is_merged: false,
            arrived_at: now,
            committed_at,
            visibility: Visibility::Behind,
            judged_at: now,
            was_anticipated: false,
        };
        self.arrivals += 1;
        if let Some((view, asked_at)) = &self.view {
            entry.judge(view, *asked_at, outlet);
        }
        if entry.is_due(self.entries.len()) {
            return outlet.release(entry.news);
        }
        let is_long = self.entries.len() >= MERGE_FROM_LEN;
        let mut entry = Some(entry);
        if let Some(last) =
            self.entries.back_mut().filter(|last| is_long && now < last.arrived_at + MERGE_SPAN)
        {
            self.bytes -= last.size();
            last.absorb(&mut entry);
            self.bytes += last.size();
        }
        if let Some(entry) = entry {
            self.bytes += entry.size();
            self.entries.push_back(entry);
        }
        if self.bytes > MAX_BYTES && self.entries.len() > 1 && !self.has_overflowed() {
            self.coarsen();
        }
    }

    /// Releases what the view shows.
    pub fn observe(&mut self, view: V, asked_at: Instant, outlet: &mut impl Outlet) {
        if self.view.as_ref().is_some_and(|(_, latest)| *latest > asked_at) {
            return;
        }
        let mut index = 0;
        while let Some(entry) = self.entries.get_mut(index) {
            self.bytes -= entry.size();
            entry.judge(&view, asked_at, outlet);
            if entry.is_due(index) {
                let entry = self.entries.remove(index).expect("it was just there");
                outlet.release(entry.news);
                continue;
            }
            self.bytes += entry.size();
            if entry.visibility == Visibility::Behind {
                break;
            }
            index += 1;
        }
        self.view = Some((view, asked_at));
        if self.entries.is_empty() {
            self.entries.shrink_to(MERGE_FROM_LEN);
        }
    }

    /// Withdraws the news that a source is followed.
    pub fn unfollow(&mut self, source: usize) {
        self.entries.retain(|entry| !matches!(entry.news, News::Followed(waiting) if waiting == source));
        self.bytes = self.entries.iter().map(Entry::size).sum();
    }

    /// All that was never released.
    pub fn take_invalidations(&mut self) -> impl Iterator<Item = Invalidations> {
        self.bytes = 0;
        self.entries.drain(..).filter_map(|entry| match entry.news {
            News::Changed(invalidations) => Some(invalidations),
            News::Followed(_) => None,
        })
    }

    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// Whether each of the first `arrivals` has been released, or had not been acknowledged at `time`.
    pub fn has_passed(&self, arrivals: u64, time: Instant) -> bool {
        self.entries.iter().take_while(|entry| entry.number < arrivals).all(|entry| match entry.visibility {
            Visibility::Visible => true,
            Visibility::Uncommitted => entry.judged_at >= time,
            Visibility::Unknown | Visibility::Behind => false,
        })
    }

    /// Since when an acknowledged commit may have gone unreported.
    pub fn stale_since(&self) -> Option<Instant> {
        let times = self.entries.iter().filter_map(|entry| match entry.visibility {
            Visibility::Visible | Visibility::Unknown => None,
            Visibility::Uncommitted => Some(entry.committed_at.max(entry.judged_at)),
            Visibility::Behind => Some(entry.committed_at),
        });
        times.min()
    }

    /// The sources that have waited this long to be followed.
    pub fn waiting_sources(&self, time: Duration) -> impl Iterator<Item = usize> {
        self.entries.iter().take_while(move |entry| entry.arrived_at.elapsed() >= time).filter_map(|entry| {
            match entry.news {
                News::Followed(source) => Some(source),
                News::Changed(_) => None,
            }
        })
    }

    /// When the oldest entry arrived, if it holds all others up.
    pub fn blocked_since(&self) -> Option<Instant> {
        self.entries
            .front()
            .filter(|entry| entry.visibility == Visibility::Behind)
            .map(|entry| entry.arrived_at)
    }

    pub fn last_arrival(&self) -> Option<Instant> {
        self.entries.back().map(|entry| entry.arrived_at)
    }

    /// Whether there are too many commits, even with no keys. Nothing more may be pushed for long.
    pub fn has_overflowed(&self) -> bool {
        let bare = |entry: &Entry<C>| ENTRY_BYTES + entry.commits.len() * COMMIT_BYTES;
        self.bytes > MAX_BYTES / 2 && self.entries.iter().map(bare).sum::<usize>() > MAX_BYTES / 4 * 3
    }

    fn coarsen(&mut self) {
        for entry in &mut self.entries {
            if let News::Changed(invalidations) = &mut entry.news {
                invalidations.coarsen();
            }
        }
        self.bytes = self.entries.iter().map(Entry::size).sum();
    }
}

impl<C> Entry<C> {
    fn judge(&mut self, view: &impl View<C>, asked_at: Instant, outlet: &mut impl Outlet) {
        let mut worst = Visibility::Visible;
        self.commits.retain(|(commit, arrived_at)| {
            let visibility = view.shows(commit, asked_at.saturating_duration_since(*arrived_at));
            worst = worst.max(visibility);
            visibility != Visibility::Visible
        });
        // The others that share the entry may have been acknowledged.
        self.visibility =
            if self.is_merged && worst == Visibility::Uncommitted { Visibility::Behind } else { worst };
        self.judged_at = asked_at;
        if let News::Changed(invalidations) = &self.news
            && worst == Visibility::Unknown
            && !self.was_anticipated
        {
            self.was_anticipated = true;
            outlet.anticipate(invalidations);
        }
    }

    /// A source is followed only once all that came before has been reported.
    fn is_due(&self, entries_before: usize) -> bool {
        self.visibility == Visibility::Visible
            && (entries_before == 0 || matches!(self.news, News::Changed(_)))
    }

    /// Takes `later` if both are transactions.
    fn absorb(&mut self, later: &mut Option<Self>) {
        let News::Changed(own) = &mut self.news else { return };
        let Some(later) = later.take_if(|later| matches!(later.news, News::Changed(_))) else { return };
        if let News::Changed(theirs) = later.news {
            own.merge(theirs);
        }
        self.commits.extend(later.commits);
        self.is_merged = true;
        self.was_anticipated &= later.was_anticipated;
        if self.visibility != Visibility::Unknown || later.visibility != Visibility::Unknown {
            self.visibility = Visibility::Behind;
        }
    }

    fn size(&self) -> usize {
        let news = match &self.news {
            News::Changed(invalidations) => invalidations.size(),
            News::Followed(_) => 0,
        };
        ENTRY_BYTES + self.commits.len() * COMMIT_BYTES + news
    }
}

#[cfg(test)]
mod tests;
