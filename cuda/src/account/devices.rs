//! The ledger's numbers for the driver's devices.

use std::sync::atomic::{AtomicI32, AtomicU8, Ordering::Relaxed};

use clmem_ledger::Key;
use clmem_os::stack::with_room;

use crate::api::Ordinal;
use crate::call::Call;

pub const MOST_DEVICES: usize = 128;

pub struct Devices {
    /// A number is 0 until the device has been used.
    numbers: [AtomicU8; MOST_DEVICES],
    count: AtomicI32,
}

impl Default for Devices {
    fn default() -> Devices {
        Devices { numbers: [const { AtomicU8::new(0) }; MOST_DEVICES], count: AtomicI32::new(0) }
    }
}

impl Devices {
    #[inline]
    pub fn known(&self, device: Ordinal) -> Option<u8> {
        Some(self.numbers.get(device as usize)?.load(Relaxed)).filter(|&number| number != 0)
    }

    /// It is 0 for a device that the driver does not have.
    #[inline]
    pub fn number(&self, call: &Call, device: Ordinal) -> u8 {
        self.known(device).or_else(|| with_room(|| self.add(call, device))).unwrap_or(0)
    }

    /// The number of the only device, if the process sees just one.
    #[inline]
    pub fn only(&self) -> Option<u8> {
        self.known(0).filter(|_| self.count.load(Relaxed) == 1)
    }

    #[cold]
    fn add(&self, call: &Call, device: Ordinal) -> Option<u8> {
        let (slot, mut info) = (self.numbers.get(device as usize)?, call.driver.describe(device)?);
        info.global_bytes = info.global_bytes.min(call.process.settings.device_size.unwrap_or(u64::MAX));
        slot.store(call.ledger().add_device(Key::cuda(device as u64), &info), Relaxed);
        self.count.store(call.driver.device_count().unwrap_or(0), Relaxed);
        self.known(device)
    }
}
