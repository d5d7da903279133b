//! What /proc shows of other processes. Every pid here is a number in this process's pid namespace.

use std::fs::{self, DirEntry, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::SealFlags;

use crate::process::user_id;

/// True until the process has died and its parent has waited for it.
pub fn exists(pid: u32) -> bool {
    Path::new(&format!("/proc/{pid}")).exists()
}

/// True until the process has died.
pub fn is_running(pid: u32) -> bool {
    // The state follows the name, which is in parentheses. It is Z for a dead process that nobody has waited for.
    let status = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    status.iter().rposition(|&byte| byte == b')').is_some_and(|end| status.get(end + 2) != Some(&b'Z'))
}

/// The pids of this user's processes.
pub fn of_this_user() -> io::Result<impl Iterator<Item = u32>> {
    let user = user_id();
    let is_own = move |entry: &DirEntry| entry.metadata().is_ok_and(|folder| folder.uid() == user);
    Ok(fs::read_dir("/proc")?.flatten().filter(is_own).filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}

pub fn parent(pid: u32) -> Option<u32> {
    status_field(pid, "PPid:")?.parse().ok()
}

/// The pid by which a process knows itself. It differs from `pid` if the process is in a container.
pub fn inner_pid(pid: u32) -> u32 {
    status_field(pid, "NSpid:").and_then(|number| number.parse().ok()).unwrap_or(pid)
}

/// The last word on one line of the process's status.
pub(super) fn status_field(pid: u32, title: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix(title)?.split_whitespace().last()).map(str::to_owned)
}

/// Opens each `SharedMemory` of this name that the process has open. The kernel allows that only to the same user.
pub fn open_shared_memory(pid: u32, name: &str) -> io::Result<Vec<File>> {
    let target = format!("/memfd:{name} (deleted)");
    let is_sealed = |file: &File| rustix::fs::fcntl_get_seals(file).is_ok_and(|it| it.contains(SealFlags::SHRINK));
    let mut files = Vec::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fd"))?.flatten() {
        match fs::read_link(entry.path()) {
            Ok(link) if link.as_os_str() == target.as_str() => {}
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Err(error),
            _ => continue,
        }
        // The process may have reused the descriptor for a pipe or a terminal by now. The flags keep this from
        // blocking or taking over that terminal, and the seal shows that the file is still the right kind.
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(entry.path());
        files.extend(opened.ok().filter(is_sealed));
    }
    Ok(files)
}
