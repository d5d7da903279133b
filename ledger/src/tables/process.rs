//! What the ledger knows of the process as a whole.

use crate::data::ProcessInfo;
use crate::storage::Ledger;

/// How calls reach clmem. If they arrive in several ways, the ledger keeps the last variant, which is the best way.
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

impl Ledger<'_> {
    pub fn describe_process(&self, process: &ProcessInfo) {
        self.header.process.set(self.store_json(process));
    }

    pub fn process(&self) -> ProcessInfo {
        self.load_json(self.header.process.get()).unwrap_or_default()
    }

    /// Records that a call of the program's arrived, and by which way.
    pub fn saw_call(&self, way: Attachment) {
        self.header.attachment.raise_to(way as u32);
    }

    /// This is `Attachment::None` until a call has arrived.
    pub fn attachment(&self) -> Attachment {
        match self.header.attachment.get() {
            0 => Attachment::None,
            1 => Attachment::Preload,
            _ => Attachment::Layer,
        }
    }

    /// Notes that counting has stopped. An object that still looks alive may have been released since.
    pub fn mark_unreliable(&self) {
        self.header.unreliable.set(1);
    }

    pub fn is_unreliable(&self) -> bool {
        self.header.unreliable.get() != 0
    }

    /// Notes that the process ran its exit handlers, so whatever it still holds is leaked.
    pub fn mark_exited(&self, now: u64) {
        self.header.exit_time.set(now.max(1));
    }

    /// When the process ran its exit handlers, if it has.
    pub fn exit_seconds(&self) -> Option<f64> {
        Some(self.header.exit_time.get()).filter(|&time| time != 0).map(|time| time as f64 / 1e6)
    }
}
