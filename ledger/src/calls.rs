//! The methods with which callers change objects. To follow a call through the ledger, start here.
//!
//! A creation, a retain or a release first tries `changes/fast_path.rs`. Everything else, and whatever the fast path
//! declines, becomes a `Change` for `changes/submit.rs`.

use crate::changes::Change;
use crate::data::{Creation, Detail, Holder, Key, Kind, Marks, Moment, Part, Position, Release, Use};
use crate::objects::Edit;
use crate::storage::Ledger;
use crate::tables::{Blocker, Build, CommandClass, StoredBuild};

impl Ledger<'_> {
    /// Counts an object that the driver has just returned. Returns false if its site is sure to be below its peak.
    #[inline(always)]
    pub fn create(&self, new: &Creation, at: Moment) -> bool {
        // The slow call gets a copy, so that the original can stay in registers on the fast path.
        let may_be_peak = self.create_fast::<false>(new, at).is_none() && self.create_slow(&{ *new }, at);
        if new.bytes != 0 && self.header.lingering_bytes.get() != 0 {
            self.raise_resident_peak();
        }
        may_be_peak
    }

    #[inline(never)]
    fn raise_resident_peak(&self) {
        // Without the locks, bytes that another thread is releasing could count both as live and as lingering.
        if self.resident_bytes() > self.header.resident_peak.get()
            && let Some(_all) = self.lock_to_read(0)
        {
            self.header.resident_peak.raise_to(self.resident_bytes());
        }
    }

    #[inline(never)]
    fn create_slow(&self, new: &Creation, at: Moment) -> bool {
        let done = match new.parent {
            None => self.create_alone_fast(new, at),
            Some(_) if new.scope != 0 => self.create_fast::<true>(new, at),
            Some(_) => None,
        };
        if done.is_none() {
            self.submit(&Change::Create { new: *new, at, serial: 0 });
        }
        done.is_none()
    }

    /// Lists those of a new context's devices that are sub-devices. The result is its `Creation::detail`.
    pub fn sub_device_list(&self, devices: impl IntoIterator<Item = Key>) -> Detail {
        let sub_devices = devices.into_iter().filter(|&device| self.lookup(Kind::SubDevice, device).is_some());
        match self.list(sub_devices.map(|device| device.handle).collect()) {
            0 => Detail::None,
            list => Detail::SubDevices(list),
        }
    }

    /// Counts the program's retain of an object that is not followed, if that takes no waiting. If this returns false,
    /// nothing has changed, and the caller goes on to `retain`.
    #[inline(always)]
    pub fn try_retain(&self, kind: Kind, key: Key) -> bool {
        kind != Kind::Context && self.retain_fast::<false>(kind, key, Holder::Program).is_some()
    }

    /// The same for a release, which must also leave nothing unfinished and no memory lingering.
    #[inline(always)]
    pub fn try_release(&self, kind: Kind, key: Key, now: impl FnOnce() -> u64) -> bool {
        kind != Kind::Context && self.release_fast::<false>(kind, key, Holder::Program, 0, now).is_some()
    }

    /// Counts a reference that the driver has granted. Returns false for an unknown handle.
    pub fn retain(&self, kind: Kind, key: Key, holder: Holder, at: impl FnOnce() -> Moment) -> bool {
        self.retain_fast::<true>(kind, key, holder).is_some()
            || self.submit(&Change::Retain { kind, key, holder, now: at().now }) == Release::Counted
    }

    /// Gives up a reference. Once the driver has freed an object, another thread can get a new one at the same address,
    /// and a late release would hit that one. So call this before the driver's release.
    ///
    /// A caller that wants to refuse an excess release must give its `site`. With site 0, a release that has to wait is
    /// always `Deferred`, and an excess is noted later.
    pub fn release(&self, kind: Kind, key: Key, holder: Holder, site: u32, now: impl FnOnce() -> u64) -> Release {
        let now = now();
        let done = match key.is_part() && kind == Kind::Buffer {
            true => self.return_part_fast(key, holder, site, now),
            false => self.release_fast::<true>(kind, key, holder, site, || now),
        };
        if done.is_some() {
            return Release::Counted;
        }
        let change = Change::Release { kind, key, holder, site, now };
        self.try_now(&change).unwrap_or_else(|| {
            if site != 0 {
                let Some(known) = self.lookup(kind, key) else { return Release::Unknown };
                let references = if holder == Holder::Program { known.refs } else { known.kept };
                if references == 0 {
                    return Release::Excess;
                }
            }
            self.defer(&change);
            Release::Deferred
        })
    }

    /// Takes back a `Deferred` release that the driver has refused.
    #[cold]
    pub fn undo_deferred_release(&self, kind: Kind, key: Key, holder: Holder, now: u64) {
        self.submit(&Change::UndoRelease { kind, key, holder, now });
    }

    pub fn mark(&self, kind: Kind, key: Key, mark: Marks) {
        self.edit(kind, key, Edit::Mark(mark));
    }

    /// Returns false if the handle is not a live object.
    pub fn set_label(&self, key: Key, label: &str) -> bool {
        let Some(known) = self.identify(key).filter(|known| known.alive) else { return false };
        self.edit(known.kind.handle_type(), key, Edit::Label(self.acquire_label(label)))
    }

    pub fn add_build(&self, program: Key, build: &Build) {
        let Build { options, outcome, nanos, site } = *build;
        let stored = StoredBuild { options: self.text(options), outcome, nanos, site };
        self.edit(Kind::Program, program, Edit::Build(stored));
    }

    /// Call this only when the program supplies the binaries or asks for their sizes. Asking the driver for the sizes
    /// makes PoCL compile more, so clmem never asks by itself.
    pub fn set_binary_bytes(&self, program: Key, bytes: u64) {
        self.edit(Kind::Program, program, Edit::BinaryBytes(bytes));
    }

    /// Notes where an object that `is_followed` was retained, or is about to be released.
    pub fn add_reference(&self, kind: Kind, key: Key, site: u32, is_release: bool) {
        self.edit(kind, key, Edit::Reference { site, is_release });
    }

    /// Gives memory that is about to be released the destructor slot `number`, unless that is 0, and its
    /// `Lingering::blocker`.
    pub fn set_destructor(&self, kind: Kind, key: Key, number: u32, blocker: Blocker) {
        self.edit(kind, key, Edit::Destructor { number, blocker });
    }

    /// Returns false for an unknown handle.
    fn edit(&self, kind: Kind, key: Key, edit: Edit) -> bool {
        self.submit(&Change::Edit { kind, key, edit }) == Release::Counted
    }

    /// Moves a buffer or an SVM allocation to another site and scope, as when a pool lends it whole or gets it back.
    pub fn reassign(&self, kind: Kind, key: Key, site: u32, scope: u32, now: u64) {
        self.submit(&Change::Reassign { kind, key, site, scope, now });
    }

    /// Counts `bytes` of a pool's block for the site and scope that have taken them. To give them back, `release` the
    /// buffer `block.part_at(address)`. The caller must see that parts do not overlap.
    ///
    /// Returns false unless the block is live memory with that many bytes left. A take that has to wait in the journal
    /// is checked only against the block's whole size.
    pub fn take_part(&self, block: Key, address: u64, bytes: u64, site: u32, scope: u32, at: Moment) -> bool {
        let part = Part { block, address, bytes, site, scope };
        self.take_part_fast(&part, at.now).is_some() || self.take_part_slow(&{ part }, at.now)
    }

    #[inline(never)]
    fn take_part_slow(&self, part: &Part, now: u64) -> bool {
        let change = Change::TakePart { part: *part, now, serial: 0 };
        if let Some(outcome) = self.try_now(&change) {
            return outcome == Release::Counted;
        }
        let may_fit = self.identify(part.block).is_some_and(|block| part.may_fit_in(&block));
        if may_fit {
            self.defer(&change);
        }
        may_fit
    }

    /// Like `take_part`, for a part that was taken at this address before and has been returned. It may fail for no reason.
    #[inline]
    pub fn retake_part(&self, block: Key, address: u64, bytes: u64, site: u32, scope: u32, now: u64) -> bool {
        self.take_part_fast(&Part { block, address, bytes, site, scope }, now).is_some()
    }

    /// Returns a part, if that takes no waiting. It may fail for no reason.
    #[inline]
    pub fn try_return_part(&self, part: Key, now: u64) -> bool {
        self.return_part_fast(part, Holder::Program, 0, now).is_some()
    }

    /// Counts a command that the driver has accepted. It needs no lock, because the caller keeps the queue alive.
    #[inline]
    pub fn note_command(&self, queue: Key, command: CommandClass) -> Position {
        if command == CommandClass::Launch {
            self.count_launch();
        }
        if self.has_deferred() { self.submit_command(queue) } else { self.apply_command(queue) }
    }

    /// The creation of the queue may still be in the journal, so its command has to wait behind that.
    #[cold]
    fn submit_command(&self, queue: Key) -> Position {
        self.submit(&Change::Command { queue });
        Position::default()
    }

    /// Notes that a call has used the object with this key, if there is one.
    #[inline]
    pub fn note_use(&self, key: Key, how: Use) {
        if self.has_deferred() { self.submit_use(key, how) } else { self.apply_use(self.peek(key), how) }
    }

    /// A use waits in the journal only for an object whose creation may be there. Its handle may have been another's.
    #[cold]
    fn submit_use(&self, key: Key, how: Use) {
        match self.peek(key) {
            record if record.is_alive() && self.tickets_about(key, self.journal_tickets()).next().is_none() => {
                self.apply_use(record, how)
            }
            _ => _ = self.submit(&Change::Use { key, how }),
        }
    }

    /// Makes every peak start again from what is live now.
    pub fn reset_peaks(&self, now: u64) {
        self.submit(&Change::ResetPeaks { now });
    }

    /// Counts `bytes` against a device's limit before the driver is asked for them. Returns false if they do not fit.
    ///
    /// A release in the journal has not given its bytes back yet, so a refusal could be wrong. While one waits, the
    /// allocation is allowed.
    pub fn reserve(&self, device: u8, bytes: u64, limit: u64) -> bool {
        if !self.has_deferred() || limit == u64::MAX {
            return self.reserve_within(device, bytes, limit);
        }
        if self.reserve_within(device, bytes, limit) {
            return true;
        }
        let may_free = |ticket| {
            let waiting = self.waiting(ticket, |_| true);
            waiting.is_some_and(|it| matches!(it.change, Change::Release { .. } | Change::ReleaseParents { .. }))
        };
        let is_in_doubt = self.lock_to_read(0).is_none() && self.journal_tickets().any(may_free);
        self.reserve_within(device, bytes, if is_in_doubt { u64::MAX } else { limit })
    }

    /// Makes the objects that are alive already count against a limit that is set while the program runs.
    pub fn reserve_what_is_alive(&self) {
        self.submit(&Change::ReserveWhatIsAlive);
    }
}
