//! Finds the devices that several processes of a merge had filled together when one of them ran out of memory.

use clmem_report::sums::SaturatingSum;
use clmem_report::{DeviceRow, OutOfMemory};

use super::model::{FullDevice, Host, HostDevice, Merged, MergedFinding, MergedProcess};

pub fn find(merged: &Merged) -> Vec<FullDevice> {
    let devices = merged.hosts.iter().flat_map(|host| host.devices.iter().map(move |device| (host, device)));
    devices.filter_map(|(host, device)| filled(merged, host, device)).collect()
}

fn filled(merged: &Merged, host: &Host, device: &HostDevice) -> Option<FullDevice> {
    // Without a UUID or an address, the processes may each have had a device of their own.
    if device.uuid.is_empty() && device.pci_address.is_empty() || device.global_bytes == 0 {
        return None;
    }
    let users = || device.usage.processes.iter().map(|&at| (at, &merged.processes[at]));
    let start = |user: &MergedProcess| user.process.started_unix_seconds;
    let failures = users().filter_map(|(_, user)| Some(start(user) + failure(user, device)?.seconds));
    let time = failures.min_by(f64::total_cmp)?;
    let running = users().filter(|(_, user)| (start(user)..=start(user) + user.process.seconds).contains(&time));
    let (processes, held): (Vec<usize>, Vec<u64>) =
        running.map(|(at, user)| (at, held_by(user, device))).filter(|&(_, held)| held > 0).unzip();
    if processes.len() < 2 || held.into_iter().saturating_sum() < device.global_bytes / 2 {
        return None;
    }
    let is_in_all = |row: &&MergedFinding| processes.iter().all(|at| row.processes.contains(at));
    let piles = merged.findings.iter().filter(|row| row.finding.is_piling_up()).filter(is_in_all);
    Some(FullDevice {
        host: host.name.clone(),
        name: device.name.clone(),
        global_bytes: device.global_bytes,
        leak_site: piles.max_by_key(|row| row.finding.bytes).and_then(|row| row.finding.sites.first().copied()),
        processes,
    })
}

fn row<'p>(user: &'p MergedProcess, device: &HostDevice) -> Option<&'p DeviceRow> {
    user.devices.iter().find(|row| match device.uuid.as_str() {
        "" => row.info.pci_address == device.pci_address,
        uuid => row.info.uuid == uuid,
    })
}

/// A request that no device of this size could grant says nothing about the others.
fn failure<'p>(user: &'p MergedProcess, device: &HostDevice) -> Option<&'p OutOfMemory> {
    let (failure, row) = (user.out_of_memory.as_ref()?, row(user, device)?);
    let could_fit = failure.requested_bytes.unwrap_or(0) <= device.global_bytes;
    (failure.device == Some(row.id) && could_fit && failure.limit_bytes.is_none()).then_some(failure)
}

/// What a process held when it failed, or else at its peak.
fn held_by(user: &MergedProcess, device: &HostDevice) -> u64 {
    let Some(row) = row(user, device) else { return 0 };
    failure(user, device).map_or(row.peak_bytes, |it| it.live_bytes).max(row.driver.process_bytes.unwrap_or(0))
}
