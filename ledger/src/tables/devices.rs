//! The devices that the program uses, and the bytes that count against `--limit` on each. Device 0 is the unknown one.

use super::breakdown::{Cost, Payer};
use super::gauges::Gauge;
use crate::data::{Api, Detail, DeviceFacts, DriverView, Key, Marks};
use crate::storage::{DEVICE_GAUGES, DEVICES, DeviceSlot, Ledger};

#[derive(Clone, Debug)]
pub struct DeviceState {
    pub info: DeviceFacts,
    pub gauge: Gauge,
    pub driver: DriverView,
    pub costs: Vec<(Payer, Cost)>,
}

impl DeviceState {
    /// It adds up to the highest figure that the driver has shown for this process.
    pub fn breakdown(&self) -> impl Iterator<Item = (Payer, i64)> {
        self.costs.iter().map(|(payer, cost)| (*payer, cost.at_highest)).filter(|(_, bytes)| *bytes != 0)
    }

    /// What the latest reading showed beyond the requests.
    pub fn unrequested_bytes(&self) -> u64 {
        self.costs.iter().map(|(_, cost)| cost.latest).fold(0, i64::saturating_add).max(0).cast_unsigned()
    }

    /// False if other processes may account for a good part of this many measured bytes.
    pub fn is_sure_of(&self, bytes: u64) -> bool {
        self.driver.neighbours.is_none() && self.driver.drift_bytes.is_none_or(|drift| drift <= bytes / 10)
    }
}

impl DriverView {
    /// In the order of `DeviceSlot::measured`.
    fn figures(&mut self) -> [&mut Option<u64>; 6] {
        [
            &mut self.used_bytes,
            &mut self.process_bytes,
            &mut self.other_processes_bytes,
            &mut self.context_cost_bytes,
            &mut self.drift_bytes,
            &mut self.neighbours,
        ]
    }
}

impl DeviceSlot {
    fn is_of(&self, api: Api) -> bool {
        self.api.acquire() == api as u32 + 1
    }

    /// Takes the slot unless another device has it. True if it is now this device's.
    fn claim(&self, key: Key) -> bool {
        let _ = self.api.compare_exchange(0, key.api as u32 + 1);
        self.is_of(key.api)
            && self.inverted_handle.compare_exchange(0, !key.handle).err().is_none_or(|it| it == !key.handle)
    }
}

impl Ledger<'_> {
    pub fn find_device(&self, key: Key) -> Option<u8> {
        let is_it = |slot: &DeviceSlot| slot.is_of(key.api) && slot.inverted_handle.get() == !key.handle;
        (1..self.devices_used()).find(|&at| is_it(&self.devices[at])).map(|at| at as u8)
    }

    pub(crate) fn devices_used(&self) -> usize {
        DEVICES.min(self.header.devices_used.get() as usize)
    }

    /// Returns the device's number, or 0 if there are too many devices.
    pub fn add_device(&self, key: Key, info: &DeviceFacts) -> u8 {
        let description = self.store_json(info);
        // A card that both APIs use has one row. OpenCL finds it by its handle, and CUDA keeps the number itself.
        if let Some(number) = self.same_card_in_other_api(key, info) {
            if key.api == Api::OpenCl {
                let slot = &self.devices[usize::from(number)];
                slot.description.publish(description);
                slot.inverted_handle.set(!key.handle);
                slot.api.publish(key.api as u32 + 1);
            }
            return number;
        }
        // Threads that add the same device at once stop at the same slot, and write the same description.
        for (at, slot) in self.devices.iter().enumerate().skip(1) {
            if slot.claim(key) {
                slot.description.publish(description);
                self.header.devices_used.raise_to(at as u32 + 1);
                return at as u8;
            }
        }
        0
    }

    fn same_card_in_other_api(&self, key: Key, info: &DeviceFacts) -> Option<u8> {
        let is_other_api = |number: &u8| !self.devices[usize::from(*number)].is_of(key.api);
        let is_same_card = |number: &u8| self.device_info(*number).is_some_and(|other| other.uuid == info.uuid);
        self.device_numbers().filter(is_other_api).find(|number| !info.uuid.is_empty() && is_same_card(number))
    }

    /// Every device seen so far.
    pub fn device_numbers(&self) -> impl Iterator<Item = u8> {
        (1..self.devices_used()).map(|at| at as u8)
    }

    pub fn device_info(&self, device: u8) -> Option<DeviceFacts> {
        self.load_json(self.devices[usize::from(device)].description.get())
    }

    /// Stores the figures that `view` has, and leaves the others as they were.
    pub fn set_driver_view(&self, device: u8, view: &DriverView) {
        for (word, figure) in self.devices[usize::from(device)].measured.iter().zip(view.clone().figures()) {
            if let Some(figure) = *figure {
                word.set(figure.saturating_add(1));
            }
        }
    }

    pub fn driver_view(&self, device: u8) -> DriverView {
        let mut view = DriverView::default();
        for (word, figure) in self.devices[usize::from(device)].measured.iter().zip(view.figures()) {
            *figure = word.get().checked_sub(1);
        }
        view
    }

    pub(crate) fn device_state(&self, at: usize) -> DeviceState {
        DeviceState {
            info: self.device_info(at as u8).unwrap_or_default(),
            gauge: self.gauge(DEVICE_GAUGES + at),
            driver: self.driver_view(at as u8),
            costs: self.costs(at),
        }
    }

    /// Adds `bytes` to what the device has reserved, unless the sum would pass `limit`.
    pub(crate) fn reserve_within(&self, device: u8, bytes: u64, limit: u64) -> bool {
        let add = |reserved: u64| reserved.checked_add(bytes).filter(|&sum| sum <= limit);
        self.devices[usize::from(device)].reserved.update(add).is_ok()
    }

    /// The caller holds every shard. If the walk takes long, other threads use the journal meanwhile.
    pub(crate) fn reserve_live_objects(&self) {
        // A block is reserved with its whole size, so its parts are not.
        for (_, record) in self.live_records().filter(|(_, record)| !record.key().is_part()) {
            let (marks, bytes) = (record.marks(), record.whole_bytes());
            if bytes != 0 && !marks.contains(Marks::RESERVED) && record.detail() != Detail::Unlimited {
                record.set_marks(marks | Marks::RESERVED);
                self.reserve_within(record.device.get(), bytes, u64::MAX);
            }
        }
    }

    /// The bytes that count against `--limit` on a device.
    pub fn reserved(&self, device: u8) -> u64 {
        self.devices[usize::from(device)].reserved.get()
    }

    /// Gives back a reservation that did not become an object.
    pub fn unreserve(&self, device: u8, bytes: u64) {
        self.devices[usize::from(device)].reserved.add_shared(bytes.wrapping_neg());
    }

    /// Tells readers of the limit. It is the caller who applies it, through `reserve`.
    pub fn publish_limit(&self, limit: Option<u64>) {
        self.header.limit.set(limit.map_or(0, |limit| limit.saturating_add(1)));
    }
}
