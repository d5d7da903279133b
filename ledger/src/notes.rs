//! Everything that the ledger keeps besides objects: names, sites, devices, builds, misuse and counters.

use super::layout::{DEVICES, Record, SITE_IS_MANAGED, SITE_IS_UNSHAREABLE, SITE_NANOS, Word};
use super::objects::Edit;
use super::{Known, Ledger};
use crate::Kind;
use crate::ModuleId;
use crate::{DeviceInfo, DriverView, Process};

// The first word of a key in `tallies`.
pub(super) const COUNTER: u64 = 1;
pub(super) const CAVEAT: u64 = 2;
pub(super) const MISUSE: u64 = 3;
pub(super) const REFERENCE: u64 = 4;
const LIST: u64 = 5;
pub(super) const KEEPER: u64 = 6;

/// How calls reach clmem. A later variant is the better way, and wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attachment {
    #[default]
    None,
    Preload,
    Layer,
}

impl Attachment {
    pub fn key(self) -> &'static str {
        ["none", "preload", "layer"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Misuse {
    OverRelease,
    UseAfterRelease,
}

impl<'m> Ledger<'m> {
    pub fn text(&self, text: &str) -> u32 {
        self.texts.intern_text(text)
    }

    /// `key` is the call's `text`, then its frames from the innermost; see `pack_frame`.
    #[inline]
    pub fn site(&self, key: &[u64]) -> u32 {
        self.sites.intern(key)
    }

    /// A site's call and packed frames.
    pub fn site_stack(&self, site: u32) -> (String, Vec<u64>) {
        let frames = self.sites.key(site).iter().skip(1).take(crate::MAX_FRAMES);
        (self.texts.text(self.sites.key_word(site, 0) as u32), frames.map(Word::get).collect())
    }

    /// Adds to the time that the driver spent on a site's calls.
    pub fn add_site_time(&self, site: u32, nanos: u64) {
        self.sites.values(site)[SITE_NANOS].add_shared(nanos);
    }

    /// The manager made this site's calls, so repeating them was the user's own choice: a purge.
    pub fn mark_managed(&self, site: u32) {
        self.sites.values(site)[SITE_IS_MANAGED].set(1);
    }

    pub fn is_managed(&self, site: u32) -> bool {
        self.sites.values(site)[SITE_IS_MANAGED].get() != 0
    }

    /// The site asks for contexts of a kind that reuse never shares.
    pub fn mark_unshareable(&self, site: u32) {
        self.sites.values(site)[SITE_IS_UNSHAREABLE].set(1);
    }

    pub fn is_unshareable(&self, site: u32) -> bool {
        self.sites.values(site)[SITE_IS_UNSHAREABLE].get() != 0
    }

    /// Whether the table of sites can afford stacks that are deeper than usual.
    pub fn has_room_for_deep_stacks(&self) -> bool {
        !self.sites.is_half_full()
    }

    pub fn module(&self, module: &ModuleId) -> u32 {
        self.modules.intern(&[&module.path, &module.identity].map(|text| u64::from(self.text(text))))
    }

    pub fn module_details(&self, module: u32) -> ModuleId {
        let [path, identity] = [0, 1].map(|at| self.texts.text(self.modules.key_word(module, at) as u32));
        ModuleId { path, identity }
    }

    pub fn describe_process(&self, process: &Process) {
        self.header.process.set(self.json(process));
    }

    pub fn process(&self) -> Process {
        self.parsed(self.header.process.get()).unwrap_or_default()
    }

    fn json(&self, value: &impl serde::Serialize) -> u32 {
        self.text(&serde_json::to_string(value).unwrap_or_default())
    }

    pub(super) fn parsed<T: serde::de::DeserializeOwned>(&self, text: u32) -> Option<T> {
        serde_json::from_str(&self.texts.text(text)).ok()
    }

    /// Records that an OpenCL call arrived, and by which way.
    pub fn saw_call(&self, way: Attachment) {
        self.header.attachment.raise_to(way as u32);
    }

    /// `None` until a call has arrived.
    pub fn attachment(&self) -> Attachment {
        match self.header.attachment.get() {
            0 => Attachment::None,
            1 => Attachment::Preload,
            _ => Attachment::Layer,
        }
    }

    /// Releases are no longer followed, so what looks held may not be.
    pub fn mark_unreliable(&self) {
        self.header.unreliable.set(1);
    }

    pub fn is_unreliable(&self) -> bool {
        self.header.unreliable.get() != 0
    }

    /// The process ran its exit handlers, so whatever it still holds is leaked.
    pub fn mark_exited(&self) {
        self.header.exited.set(1);
    }

    pub fn find_device(&self, handle: u64) -> Option<u8> {
        (1..self.devices_used()).find(|&at| self.devices[at].handle.get() == handle).map(|at| at as u8)
    }

    pub(super) fn devices_used(&self) -> usize {
        DEVICES.min(self.header.devices_used.get() as usize)
    }

    /// Device 0, the unknown one, when there are too many.
    pub fn add_device(&self, handle: u64, info: &DeviceInfo) -> u8 {
        let description = self.json(info);
        // Threads that race with the same device meet at the same slot, and write the same description.
        for (at, slot) in self.devices.iter().enumerate().skip(1) {
            if slot.handle.compare_exchange(0, handle).err().is_none_or(|other| other == handle) {
                slot.description.publish(description);
                self.header.devices_used.raise_to(at as u32 + 1);
                return at as u8;
            }
        }
        0
    }

    /// Every device seen so far.
    pub fn device_numbers(&self) -> impl Iterator<Item = u8> {
        (1..self.devices_used()).map(|at| at as u8)
    }

    pub fn device_info(&self, device: u8) -> Option<DeviceInfo> {
        self.parsed(self.devices[usize::from(device)].description.get())
    }

    /// Keeps whichever figures `view` has.
    pub fn set_driver_view(&self, device: u8, view: &DriverView) {
        let figures = [view.used_bytes, view.process_bytes, view.other_processes_bytes, view.context_cost_bytes];
        for (word, figure) in self.devices[usize::from(device)].measured.iter().zip(figures) {
            if let Some(figure) = figure {
                word.set(figure.saturating_add(1));
            }
        }
    }

    pub(super) fn tally(&self, key: &[u64]) -> &'m [Word] {
        self.tallies.values(self.tallies.intern(key))
    }

    /// Adds to a named counter, which the report lists.
    pub fn add_to_counter(&self, name: &str, amount: i64) {
        self.tally(&[COUNTER, u64::from(self.text(name))])[0].add_shared(amount as u64);
    }

    /// Says why the report is not the whole truth. Each sentence appears once.
    #[cold]
    pub fn add_caveat(&self, sentence: &str) {
        self.tally(&[CAVEAT, u64::from(self.text(sentence))])[0].set(1);
    }

    /// Notes that `site` misused `object`.
    pub fn add_misuse(&self, misuse: Misuse, object: &Known, site: u32) {
        let sites = [object.site, object.release_site, site].map(u64::from);
        let values = self.tally(&[MISUSE, misuse as u64, object.kind as u64, sites[0], sites[1], sites[2]]);
        if values[0].add_shared(1) == 0 {
            values[1].set(object.serial);
        }
    }

    /// Notes a retain or release of a context, to find the unbalanced one later.
    pub fn add_context_reference(&self, context: u64, site: u32, is_release: bool) {
        self.edit(Kind::Context, context, Edit::ContextReference { site, is_release });
    }

    pub(super) fn apply_context_reference(&self, record: &Record, site: u32, is_release: bool) {
        let (created_at, is_late) = (record.site.get(), self.may_be_piled(record.context.get()));
        let values = self.tally(&[REFERENCE, u64::from(created_at), u64::from(site), u64::from(is_release)]);
        values[0].add_shared(1);
        values[1].add_shared(is_late.into());
    }

    pub(super) fn list(&self, mut items: Vec<u64>) -> u64 {
        if items.is_empty() {
            return 0;
        }
        items.insert(0, LIST);
        u64::from(self.tallies.intern(&items))
    }

    pub(super) fn list_items(&self, list: u64) -> &'m [Word] {
        self.tallies.key(list as u32).get(1..).unwrap_or_default()
    }
}
