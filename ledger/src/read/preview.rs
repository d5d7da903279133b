//! Adds the journal to a snapshot when it cannot be replayed, because a thread is paused or the process is gone.
//!
//! This repeats the rules of `objects/` on private copies of the records concerned, since it must neither write to the
//! ledger nor trust it. Counts and the total peak come out exact. The timeline and each site's part of the peak may
//! lag, and a note says so.

use std::collections::{BTreeMap, HashMap};

use super::snapshot::Snapshot;
use crate::changes::Change;
use crate::data::{Creation, HALF_REPLAYED, Holder, JOURNAL_NOTE, Kind, Marks, Object};
use crate::objects::Edit;
use crate::storage::{CONTEXTS, Ledger};
use crate::tables::{ContextEnd, Gauge};

struct Entry {
    object: Object,
    /// Its live children or, for a context, its members.
    holds: u64,
    is_alive: bool,
}

struct Preview<'a> {
    ledger: &'a Ledger<'a>,
    snapshot: &'a mut Snapshot,
    /// The copies, by record. A new object gets a number that no real record has, and a new context an unused slot.
    copies: BTreeMap<u32, Entry>,
    next_record: u32,
    next_slot: u32,
    new_handles: HashMap<u64, u32>,
    new_contexts: HashMap<u32, u32>,
    /// For the record of each new context, the records of its sub-devices.
    new_devices: HashMap<u32, Vec<u32>>,
    /// The bytes gained and the objects made, by scope.
    scopes: HashMap<u32, (i64, u64)>,
}

impl Ledger<'_> {
    /// Adds the journal to the parts of `snapshot` that are filled in. It stops early once `is_wanted` returns false.
    pub(crate) fn preview_journal(&self, snapshot: &mut Snapshot, with_objects: bool, is_wanted: impl Fn() -> bool) {
        if !self.has_deferred() {
            return;
        }
        let (next_record, next_slot) = (self.records.len() as u32, snapshot.contexts.len() as u32);
        let next_slot = if next_slot == 0 { CONTEXTS as u32 } else { next_slot };
        let mut preview = Preview {
            ledger: self,
            snapshot,
            copies: BTreeMap::new(),
            next_record,
            next_slot,
            new_handles: HashMap::new(),
            new_contexts: HashMap::new(),
            new_devices: HashMap::new(),
            scopes: HashMap::new(),
        };
        let tickets = self.journal_tickets().take_while(|_| is_wanted());
        for waiting in tickets.filter_map(|ticket| self.waiting(ticket, |_| true)) {
            match waiting.change {
                Change::Nothing | Change::Use { .. } => {}
                _ if waiting.is_reached => add_once(&mut preview.snapshot.caveats, HALF_REPLAYED),
                change => {
                    add_once(&mut preview.snapshot.notes, JOURNAL_NOTE);
                    preview.apply(change);
                }
            }
        }
        preview.finish(with_objects);
    }
}

fn add_once(sentences: &mut Vec<String>, sentence: &str) {
    if !sentences.iter().any(|other| other == sentence) {
        sentences.push(sentence.to_owned());
    }
}

impl Object {
    fn references(&mut self, holder: Holder) -> &mut u32 {
        if holder == Holder::Program { &mut self.refs } else { &mut self.kept }
    }
}

impl Preview<'_> {
    /// Returns `None` for a change that has no effect, such as one on an unknown handle.
    fn apply(&mut self, change: Change) -> Option<()> {
        match change {
            Change::Create { new, at, serial } => self.create(&new, serial, at.now),
            Change::Retain { kind, handle, holder, now } | Change::UndoRelease { kind, handle, holder, now } => {
                let object = &mut self.find(Some(kind), handle)?.object;
                if matches!(change, Change::UndoRelease { .. }) && object.marks.has(Marks::LATE_EXCESS) {
                    return None;
                }
                *object.references(holder) = object.references(holder).saturating_add(1);
                let record = object.record;
                self.make_alive(record, now);
            }
            Change::Release { kind, handle, holder, .. } => {
                let object = &mut self.find(Some(kind), handle)?.object;
                let is_excess = *object.references(holder) == 0;
                object.marks = object.marks.with_only_if(Marks::LATE_EXCESS, is_excess);
                *object.references(holder) = object.references(holder).checked_sub(1)?;
                let record = object.record;
                self.destroy_if_unreferenced(record);
            }
            Change::ReleaseParents { parents, .. } => {
                // The fast path has taken the object out of its context's count already, so only the parent is left.
                let context = self.context_record(parents.emptied_context);
                if let Some(parent) = self.copy(parents.parent) {
                    parent.holds = parent.holds.saturating_sub(1);
                }
                self.destroy_if_unreferenced(parents.parent);
                self.destroy_if_unreferenced(context);
            }
            Change::Edit { kind, handle, edit: Edit::Label(label) } => {
                self.find(Some(kind), handle)?.object.label = label
            }
            Change::ResetPeaks { .. } => self.snapshot.stats.peak_bytes = self.snapshot.stats.live_bytes,
            _ => {}
        }
        Some(())
    }

    fn copy(&mut self, index: u32) -> Option<&mut Entry> {
        if !self.copies.contains_key(&index) {
            let ledger = self.ledger;
            let record = ledger.records.get(index as usize).filter(|_| index != 0)?;
            let (object, is_alive) = (record.object(index)?, record.is_alive());
            let holds = match object.kind {
                Kind::Context if is_alive => ledger.members(object.context),
                _ => record.holds.get().into(),
            };
            self.copies.insert(index, Entry { object, holds, is_alive });
        }
        self.copies.get_mut(&index)
    }

    fn find(&mut self, kind: Option<Kind>, handle: u64) -> Option<&mut Entry> {
        let index = self.new_handles.get(&handle).copied().or_else(|| self.ledger.find(handle))?;
        self.copy(index).filter(|copy| kind.is_none_or(|kind| copy.object.kind.handle_type() == kind.handle_type()))
    }

    fn context_record(&self, slot: u32) -> u32 {
        let stored = || self.ledger.contexts.get(slot as usize).map_or(0, |slot| slot.record.get());
        self.new_contexts.get(&slot).copied().unwrap_or_else(stored)
    }

    /// The records that an object keeps alive. A 0 stands for none.
    fn held_by(&self, object: &Object) -> Vec<u32> {
        match object.kind {
            Kind::Context if self.new_devices.contains_key(&object.record) => self.new_devices[&object.record].clone(),
            Kind::Context => self.ledger.list_items(object.detail).iter().map(|device| device.get() as u32).collect(),
            _ => vec![object.parent, self.context_record(object.context)],
        }
    }

    fn create(&mut self, new: &Creation, serial: u64, now: u64) {
        if let Some(old) = self.find(None, new.handle) {
            (old.object.refs, old.object.kept) = (0, 0);
            let record = old.object.record;
            self.destroy_if_unreferenced(record);
            if record as usize >= self.ledger.records.len() && !self.copies[&record].is_alive {
                self.copies.remove(&record);
            }
        }
        let Creation { kind, handle, bytes, detail, site, scope, device, marks, .. } = *new;
        let record = self.next_record;
        let mut object = Object {
            record,
            kind,
            serial,
            handle,
            bytes,
            detail,
            born: now,
            was_pinned_at_peak: false,
            refs: 0,
            kept: 0,
            parent: 0,
            context: 0,
            site,
            scope,
            label: 0,
            device,
            marks,
        };
        *object.references(new.holder) = 1;
        if let Some(parent) = new.parent.and_then(|(kind, handle)| self.find(Some(kind), handle)).map(|it| it.object) {
            (object.device, object.context) = (parent.device, parent.context);
            object.parent = if parent.kind == Kind::Context { 0 } else { parent.record };
        }
        if kind == Kind::Context {
            let devices = self.ledger.list_items(detail).iter();
            let devices: Vec<_> = devices
                .filter_map(|device| Some(self.find(Some(Kind::SubDevice), device.get())?.object.record))
                .collect();
            (object.context, object.detail) = (self.next_slot, 0);
            self.new_contexts.insert(self.next_slot, record);
            self.new_devices.insert(record, devices);
            self.next_slot += 1;
            if !self.snapshot.contexts.is_empty() {
                self.snapshot.contexts.push(Gauge::default());
            }
        }
        self.next_record += 1;
        self.new_handles.insert(handle, record);
        self.copies.insert(record, Entry { object, holds: 0, is_alive: false });
        self.make_alive(record, now);

        let created = &mut self.snapshot.stats.created[kind];
        *created = created.saturating_add(1);
        if let Some((gauge, _)) = self.snapshot.sites.get_mut(site as usize) {
            gauge.objects = gauge.objects.saturating_add(1);
        }
        self.scopes.entry(scope).or_default().1 += 1;
    }

    /// Makes an object alive, and with it whatever it keeps alive.
    fn make_alive(&mut self, record: u32, now: u64) {
        self.cascade(record, 1, |copy| !copy.is_alive);
        let stats = &mut self.snapshot.stats;
        if stats.live_bytes > stats.peak_bytes {
            (stats.peak_bytes, self.snapshot.peak_time) = (stats.live_bytes, now);
        }
    }

    fn destroy_if_unreferenced(&mut self, record: u32) {
        self.cascade(record, -1, |copy| copy.is_alive && copy.holds == 0 && copy.object.refs | copy.object.kept == 0);
    }

    /// If the object `is_due`, counts it in or out according to `sign`, and then does the same for what it holds.
    fn cascade(&mut self, record: u32, sign: i64, is_due: fn(&Entry) -> bool) {
        let mut pending = vec![record];
        while let Some(record) = pending.pop() {
            let Some(copy) = self.copy(record).filter(|copy| is_due(copy)) else { continue };
            copy.is_alive = sign > 0;
            let object = copy.object;
            for held in self.held_by(&object) {
                if let Some(copy) = self.copy(held) {
                    copy.holds = copy.holds.saturating_add_signed(sign);
                }
                pending.push(held);
            }
            self.count(&object, sign);
        }
    }

    /// `sign` is 1 for an object that becomes alive, and -1 for one that dies.
    fn count(&mut self, object: &Object, sign: i64) {
        let add = |sum: &mut u64, amount: i64| *sum = sum.saturating_add_signed(amount);
        let (snapshot, bytes) = (&mut *self.snapshot, (object.bytes as i64).wrapping_mul(sign));
        add(&mut snapshot.stats.live[object.kind], sign);
        add(&mut snapshot.stats.live_bytes, bytes);
        if let Some(history) = snapshot.histories.get_mut(object.site as usize) {
            add(&mut history.live, sign);
        }
        let mut context = snapshot.contexts.get_mut(object.context as usize).filter(|_| object.kind != Kind::Context);
        if let Some(gauge) = &mut context {
            add(&mut gauge.objects, sign);
        }
        let device = snapshot.devices.get_mut(usize::from(object.device)).map(|device| &mut device.gauge);
        let site = snapshot.sites.get_mut(object.site as usize).map(|(gauge, _)| gauge);
        for gauge in [context, device, site].into_iter().flatten() {
            add(&mut gauge.live_bytes, bytes);
            gauge.peak_bytes = gauge.peak_bytes.max(gauge.live_bytes);
        }
        let gained = &mut self.scopes.entry(object.scope).or_default().0;
        *gained = gained.wrapping_add(bytes);
    }

    fn finish(self, with_objects: bool) {
        let Preview { ledger, snapshot, copies, scopes, .. } = self;
        let mut rows: HashMap<_, _> = snapshot.scopes.iter_mut().map(|row| (row.name.clone(), row)).collect();
        let mut with_inner: HashMap<u32, (i64, u64)> = HashMap::new();
        for (scope, (bytes, created)) in scopes {
            for scope in ledger.scope_and_ancestors(scope) {
                let sums = with_inner.entry(scope).or_default();
                *sums = (sums.0.wrapping_add(bytes), sums.1.saturating_add(created));
            }
        }
        for (scope, (bytes, created)) in with_inner {
            let Some(row) = rows.get_mut(&ledger.scope_path(scope)) else { continue };
            row.live_bytes = row.live_bytes.saturating_add_signed(bytes);
            row.created = row.created.saturating_add(created);
        }
        snapshot.scopes.iter_mut().for_each(|row| row.peak_bytes = row.peak_bytes.max(row.live_bytes));
        let has_died = |slot: u32| {
            let copy = ledger.contexts.get(slot as usize).and_then(|slot| copies.get(&slot.record.get()));
            copy.is_some_and(|copy| !copy.is_alive)
        };
        snapshot.context_lives.retain(|life| !matches!(life.end, ContextEnd::Alive { slot } if has_died(slot)));
        if with_objects {
            snapshot.objects.retain(|object| !copies.contains_key(&object.record));
            snapshot.objects.extend(copies.values().filter(|copy| copy.is_alive).map(|copy| copy.object));
            snapshot.objects.sort_by_key(|object| object.record);
        }
    }
}
