//! Each operation, done to the store and to the model.

use std::error::Error;
use std::sync::Arc;

use tidewall_store::bloom::{Added, Filter, Shape};
use tidewall_store::{ExpireMode, Fill, OutOfMemory, Policy, Purpose};

use super::{Content, Held, Id, LONGEST_PACKED, Outcome, SOURCE, World};
use crate::rig::{KB, Load};

impl<'a> World<'a> {
    pub fn operate(&mut self, may_change_policy: bool) -> Outcome {
        let id = self.any_id();
        let other = self.any_id();
        let result = match self.rng.usize(..100) {
            0..28 => self.put(id),
            28..31 => self.put_together([id, other]),
            31..38 => self.edit_text(id),
            38..44 => self.set_deadline(id),
            44..49 => self.rename(id, other),
            49..54 => self.copy(id, other),
            54..58 => self.add_to_filter(id),
            58..60 => self.reserve(),
            60..64 => Ok(self.remove(id)),
            64..71 => Ok(self.read(id)),
            71..78 => Ok(self.begin_load((SOURCE, id.1))),
            78..86 => Ok(self.finish_load()),
            86..89 => Ok(self.maintain()),
            _ => Ok(self.change_the_setting(may_change_policy)),
        };
        result.unwrap_or(Outcome::Refused)
    }

    fn any_id(&mut self) -> Id {
        (self.rng.usize(..self.spaces.len()), self.rng.usize(..self.keys.len()))
    }

    /// A length that puts the entry beside a boundary between size classes, or between packed and spilled.
    fn any_len(&mut self, id: Id) -> usize {
        let boundary = match self.rng.usize(..20) {
            0..6 => 8 * self.rng.usize(..5),
            6..9 => 512 - 8 * self.rng.usize(..4),
            9..12 => (512 << self.rng.usize(..5)) / 16 * self.rng.usize(16..32) - 8 * self.rng.usize(1..4),
            12..17 => LONGEST_PACKED,
            17..19 => self.rng.usize(16 * KB..70 * KB),
            _ => self.rng.usize(100 * KB..300 * KB),
        };
        (boundary + self.rng.usize(..3)).saturating_sub(1 + self.key(id).bytes().len())
    }

    fn any_text(&mut self, id: Id) -> &'a [u8] {
        let len = self.any_len(id);
        &self.noise[self.rng.usize(..KB)..][..len]
    }

    fn any_deadline(&mut self) -> Option<u64> {
        match self.rng.usize(..20) {
            0..7 => None,
            7 => Some(u64::MAX),
            8..14 => Some(self.rig.now + self.rng.u64(..4) * 50),
            _ => Some(self.rig.now + self.rng.u64(..3000)),
        }
    }

    fn put(&mut self, id: Id) -> Result<Outcome, OutOfMemory> {
        let key = self.key(id);
        let text = self.any_text(id);
        let deadline = self.any_deadline();
        let mut locked = self.rig.store.lock(&[key], self.rig.now);
        locked.put(&key, text, deadline)?;
        assert!(locked.peek(&key).is_some());
        self.model.write(id, Content::Text(text.into()), deadline);
        Ok(Outcome::Wrote(1))
    }

    fn put_together(&mut self, ids: [Id; 2]) -> Result<Outcome, OutOfMemory> {
        let keys = ids.map(|id| self.key(id));
        let texts = ids.map(|id| self.any_text(id));
        let mut locked = self.rig.store.lock(&keys, self.rig.now);
        locked.admit(keys.iter().zip(texts.map(<[u8]>::len)))?;
        for ((id, key), text) in ids.into_iter().zip(&keys).zip(texts) {
            locked.put(key, text, None).expect("the write was admitted");
            self.model.write(id, Content::Text(text.into()), None);
        }
        Ok(Outcome::Wrote(2))
    }

    fn edit_text(&mut self, id: Id) -> Result<Outcome, OutOfMemory> {
        let key = self.key(id);
        let len = self.any_len(id);
        let mark = self.rng.u8(..);
        let old = self.model.fresh(id, self.rig.now);
        let (deadline, provisional) =
            old.as_ref().map_or((None, false), |held| (held.deadline, held.provisional));
        let mut text =
            if let Some(Content::Text(text)) = old.map(|held| held.content) { text } else { vec![] };
        let len = if self.rng.bool() { len } else { text.len() + 1 };
        let edit = |text: &mut [u8]| text.iter_mut().rev().take(3).for_each(|byte| *byte ^= mark);
        self.rig.store.lock(&[key], self.rig.now).edit_text(&key, len, edit)?;
        text.extend_from_slice(&vec![0; len.saturating_sub(text.len())]);
        edit(&mut text);
        self.model.remove(id);
        self.model.values.insert(id, Held { content: Content::Text(text), deadline, provisional });
        Ok(Outcome::Wrote(0))
    }

    fn set_deadline(&mut self, id: Id) -> Result<Outcome, OutOfMemory> {
        let key = self.key(id);
        let deadline = self.any_deadline();
        let now = self.rig.now;
        let found = self.rig.store.lock(&[key], now).set_deadline(&key, deadline)?;
        let held = self.model.values.get_mut(&id).filter(|held| held.is_fresh(now));
        assert_eq!(found, held.is_some());
        if let Some(held) =
            held.filter(|held| !held.provisional || deadline.is_some() && deadline < held.deadline)
        {
            held.deadline = deadline;
        }
        Ok(Outcome::Wrote(0))
    }

    fn rename(&mut self, from: Id, to: Id) -> Result<Outcome, OutOfMemory> {
        let keys = [self.key(from), self.key(to)];
        let held = self.model.fresh(from, self.rig.now);
        assert_eq!(self.rig.store.lock(&keys, self.rig.now).rename(&keys[0], &keys[1])?, held.is_some());
        if let Some(held) = held.filter(|_| from != to) {
            self.model.remove(from);
            self.model.write(to, held.content, held.deadline);
        }
        Ok(Outcome::Wrote(1))
    }

    fn copy(&mut self, from: Id, to: Id) -> Result<Outcome, OutOfMemory> {
        let keys = [self.key(from), self.key(to)];
        let held = self.model.fresh(from, self.rig.now);
        let mut locked = self.rig.store.lock(&keys, self.rig.now);
        assert_eq!(locked.copy(&keys[0], &keys[1])?, held.is_some());
        assert_eq!(locked.peek(&keys[0]).is_some(), held.is_some(), "the original must be spared");
        if let Some(held) = held {
            self.model.write(to, held.content, held.deadline);
        }
        Ok(Outcome::Wrote(1))
    }

    /// Grows the key's filter and adds to it, or else makes one.
    fn add_to_filter(&mut self, id: Id) -> Result<Outcome, OutOfMemory> {
        let key = self.key(id);
        let mut locked = self.rig.store.lock(&[key], self.rig.now);
        if let Some(Held { content: Content::Filter { items }, deadline, .. }) =
            self.model.fresh(id, self.rig.now)
        {
            let growth = match locked.peek(&key).unwrap().value() {
                tidewall_store::Value::Filter(filter) => filter.growth().unwrap(),
                _ => panic!("the filter became text"),
            };
            let _room = locked.reserve(&key, growth)?;
            let added =
                locked.edit_filter(&key, |filter| filter.grow().map(|()| filter.add(&items.to_le_bytes())));
            let items = items + u64::from(added == Some(Ok(Added::New)));
            self.model.write(id, Content::Filter { items }, deadline);
        } else {
            let shape =
                Shape { error_rate: 0.01, capacity: self.rng.u64(1..9000), expansion: 2.try_into().ok() };
            let make = || Ok::<_, Box<dyn Error>>(Filter::new(shape).unwrap());
            locked.put_filter(&key, shape.memory().unwrap(), make).map_err(|_| OutOfMemory)?;
            self.model.write(id, Content::Filter { items: 0 }, None);
        }
        Ok(Outcome::Wrote(1))
    }

    fn reserve(&mut self) -> Result<Outcome, OutOfMemory> {
        self.reserved.clear();
        self.reserved.push(self.rig.store.reserve(
            Purpose::Gates,
            self.rng.usize(..60 * KB),
            self.rig.now,
        )?);
        Ok(Outcome::Wrote(0))
    }

    fn remove(&mut self, id: Id) -> Outcome {
        let key = self.key(id);
        let now = self.rig.now;
        assert_eq!(self.rig.store.lock(&[key], now).remove(&key), self.model.fresh(id, now).is_some());
        self.model.remove(id);
        Outcome::Free
    }

    fn read(&mut self, id: Id) -> Outcome {
        let key = self.key(id);
        let now = self.rig.now;
        self.rig.store.prefetch(&[key]);
        let mut locked = self.rig.store.lock(&[key], now);
        let is_stale = self.model.values.get(&id).is_some_and(|held| !held.is_fresh(now));
        assert_eq!(locked.stale(&key, true).is_some(), is_stale);
        let entry = locked.read(&key);
        assert_eq!(entry.is_some(), self.model.fresh(id, now).is_some());
        self.readers
            .extend(entry.and_then(|entry| entry.shared_text()).map(|text| (text.clone(), text.into())));
        Outcome::Free
    }

    fn begin_load(&mut self, id: Id) -> Outcome {
        let key = self.key(id);
        let load = Arc::new(Load(key.bytes().into()));
        self.rig.store.lock(&[key], self.rig.now).issue(&key, load.clone());
        self.model.tickets.insert(id, load.clone());
        self.loads.push((id, load));
        Outcome::Free
    }

    fn finish_load(&mut self) -> Outcome {
        let Some(at) = self.rng.choice(0..self.loads.len()) else { return Outcome::Free };
        let (id, load) = self.loads.swap_remove(at);
        let key = self.key(id);
        let deadline = self.any_deadline();
        let fill = match self.rng.usize(..8) {
            0..4 => Fill::Value {
                kind: None,
                text: self.any_text(id),
                deadline,
                provisional: deadline.is_some() && self.rng.bool(),
            },
            4..6 => Fill::Null { deadline },
            6 => Fill::Failure { cause: b"timed out", deadline: self.rig.now + 1000 },
            _ => Fill::Nothing,
        };
        let mut locked = self.rig.store.lock(&[key], self.rig.now);
        let is_live = self.model.tickets.get(&id).is_some_and(|live| Arc::ptr_eq(live, &load));
        assert_eq!(locked.fill(&key, &*load, fill), is_live);
        if !is_live {
            return Outcome::Free;
        }
        self.model.tickets.remove(&id);
        match fill {
            Fill::Value { text, deadline, provisional, .. } => {
                self.model.remove(id);
                if locked.peek(&key).is_none() {
                    return Outcome::Refused;
                }
                self.model
                    .values
                    .insert(id, Held { content: Content::Text(text.into()), deadline, provisional });
                return Outcome::Wrote(0);
            }
            Fill::Null { deadline } => {
                self.model.remove(id);
                self.model.notes.extend(deadline.map(|deadline| (id, (Vec::new(), deadline))));
            }
            Fill::Failure { cause, deadline } => drop(self.model.notes.insert(id, (cause.into(), deadline))),
            Fill::Nothing => {}
        }
        Outcome::Free
    }

    fn maintain(&mut self) -> Outcome {
        assert!(!self.rig.maintain().is_zero(), "upkeep is unfinished");
        Outcome::Maintained
    }

    /// Changes something other than one key.
    fn change_the_setting(&mut self, may_change_policy: bool) -> Outcome {
        match self.rng.usize(..24) {
            0 => {
                let space = self.rng.usize(..self.spaces.len());
                let flushed = self.rig.store.lock_all(self.rig.now).flush(&[self.spaces[space]]);
                drop(flushed);
                (0..self.keys.len()).for_each(|name| self.model.remove((space, name)));
            }
            1 => {
                self.rig.store.lock_all(self.rig.now).swap(self.spaces[0], self.spaces[1]);
                let swapped = |((space, name), held): (Id, Held)| (([1, 0, SOURCE][space], name), held);
                self.model.values = std::mem::take(&mut self.model.values).into_iter().map(swapped).collect();
            }
            2..4 => {
                let limits = [None, Some(40 * KB), Some(100 * KB), Some(160 * KB), Some(400 * KB)];
                self.rig.tune(|tuning| tuning.limit = self.rng.choice(limits).unwrap());
            }
            4..8 if may_change_policy => self.rig.tune(|tuning| {
                tuning.policy = *self.rng.choice(Policy::ALL).unwrap();
                tuning.expire_mode = *self.rng.choice(ExpireMode::ALL).unwrap();
                tuning.samples = self.rng.usize(..20);
            }),
            8..13 => self.readers.clear(),
            _ => self.rig.now += self.rng.choice([1, 50, 50, 100, 300]).unwrap(),
        }
        Outcome::Free
    }
}
