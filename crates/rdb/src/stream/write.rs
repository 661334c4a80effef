//! Writing a stream.

use std::io::{Result, Write};

use super::{PendingEntry, SHARES_NAMES, StreamConsumer, StreamCounters, StreamEntry, split};
use crate::codes::types::{STREAM_1, STREAM_2, STREAM_3};
use crate::listpack::{Element, ListpackBuilder};
use crate::writer::{ValueWriter, Writer};

/// What is written of a stream. Each has all of those before it, and needs a later version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum StreamLayout {
    Plain = STREAM_1,
    /// All of its counters, and how many entries each group has read.
    Counted = STREAM_2,
    /// When each consumer was last active.
    WithActivity = STREAM_3,
}

/// Takes each node, then the counters, and then each group: its pending entries, the number of its consumers, and each
/// of those with its IDs.
pub struct StreamWriter<'a, W> {
    writer: &'a mut Writer<W>,
    layout: StreamLayout,
    listpack: ListpackBuilder,
}

impl<'a, W: Write> ValueWriter<'a, W> {
    pub fn stream(self, layout: StreamLayout, nodes: usize) -> Result<StreamWriter<'a, W>> {
        let writer = self.begin(layout as u8)?;
        writer.length(nodes as u64)?;
        Ok(StreamWriter { writer, layout, listpack: ListpackBuilder::default() })
    }
}

impl<'a, W: Write> StreamWriter<'a, W> {
    /// For nodes, pending entries and IDs alone, which are the same in every layout.
    pub fn within(writer: &'a mut Writer<W>) -> Self {
        Self { writer, layout: StreamLayout::Plain, listpack: ListpackBuilder::default() }
    }

    pub fn get_mut(&mut self) -> &mut W {
        self.writer.get_mut()
    }

    /// `len` is the number of entries, and is not 0.
    pub fn node<'e>(
        &mut self,
        names: impl Iterator<Item = Element<'e>> + Clone,
        len: usize,
        entries: impl Iterator<Item = StreamEntry<impl Iterator<Item = Element<'e>> + Clone>>,
    ) -> Result<()> {
        let listpack = &mut self.listpack;
        let mut base = None;
        listpack.begin();
        let counts = [len, 0, names.clone().count()].map(|count| Element::Integer(count as i64));
        counts
            .into_iter()
            .chain(names)
            .chain([Element::Integer(0)])
            .for_each(|element| listpack.push(element));
        for StreamEntry { id, shares_names, elements } in entries {
            let [base_ms, base_seq] = split(*base.get_or_insert(id));
            let [ms, seq] = split(id);
            let len = elements.clone().count() as i64;
            let flags = if shares_names { SHARES_NAMES } else { 0 };
            let head = [flags, ms.wrapping_sub(base_ms) as i64, seq.wrapping_sub(base_seq) as i64, len / 2];
            let head = &head[..if shares_names { 3 } else { 4 }];
            head.iter()
                .map(|&number| Element::Integer(number))
                .chain(elements)
                .for_each(|element| listpack.push(element));
            listpack.push(Element::Integer(head.len() as i64 + len));
        }
        self.writer.string(&base.unwrap_or(0).to_be_bytes())?;
        self.writer.string(listpack.finish()?)
    }

    pub fn counters(&mut self, counters: StreamCounters, groups: usize) -> Result<()> {
        self.writer.length(counters.len)?;
        self.id(counters.last_id)?;
        if self.layout >= StreamLayout::Counted {
            self.id(counters.first_id)?;
            self.id(counters.max_deleted_id)?;
            self.writer.length(counters.added)?;
        }
        self.writer.length(groups as u64)
    }

    pub fn group(
        &mut self,
        name: &[u8],
        last_id: u128,
        entries_read: Option<u64>,
        pending: usize,
    ) -> Result<()> {
        self.writer.string(name)?;
        self.id(last_id)?;
        if self.layout >= StreamLayout::Counted {
            self.writer.length(entries_read.unwrap_or(u64::MAX))?;
        }
        self.writer.length(pending as u64)
    }

    pub fn pending_entry(&mut self, entry: PendingEntry) -> Result<()> {
        self.pending_id(entry.id)?;
        self.writer.out.write_all(&entry.delivered_at.to_le_bytes())?;
        self.writer.length(entry.deliveries)
    }

    pub fn consumers(&mut self, count: usize) -> Result<()> {
        self.writer.length(count as u64)
    }

    pub fn consumer(&mut self, consumer: StreamConsumer, pending: usize) -> Result<()> {
        self.writer.string(consumer.name)?;
        self.writer.out.write_all(&consumer.seen_at.to_le_bytes())?;
        if self.layout >= StreamLayout::WithActivity {
            self.writer.out.write_all(&consumer.active_at.unwrap_or(u64::MAX).to_le_bytes())?;
        }
        self.writer.length(pending as u64)
    }

    pub fn pending_id(&mut self, id: u128) -> Result<()> {
        self.writer.out.write_all(&id.to_be_bytes())
    }

    fn id(&mut self, id: u128) -> Result<()> {
        split(id).into_iter().try_for_each(|half| self.writer.length(half))
    }
}
