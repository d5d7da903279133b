//! Gives a library that the command carries a path that the dynamic linker can load.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{MemfdFlags, StatVfsMountFlags};

pub fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Makes `store/version/name` hold `bytes`. Whatever is there gets loaded, so `store` must be this user's alone.
pub fn into_folder(store: &Path, version: &str, name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
    let existing = store.ancestors().find(|folder| folder.exists()).unwrap_or(store);
    if rustix::fs::statvfs(existing)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    // sudo can keep the user's HOME, where root's folders would be in the way for good.
    if fs::metadata(existing).is_ok_and(|found| found.uid() != user_id() && found.uid() != 0) {
        return Err(io::Error::other("it is another user's"));
    }
    let folder = store.join(version);
    own_folder(store)?;
    own_folder(&folder)?;
    let path = folder.canonicalize()?.join(name);
    if path.as_os_str().as_encoded_bytes().contains(&b':') {
        return Err(io::Error::other("its path has a colon"));
    }
    if !fs::read(&path).is_ok_and(|found| found == bytes) {
        replace(&path, bytes)?;
    }
    // SAFETY: the mapping is never read. It only shows whether a security policy lets the file be loaded.
    unsafe { memmap2::MmapOptions::new().map_exec(&File::open(&path)?) }?;
    Ok(path)
}

fn own_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder.parent().unwrap_or(folder))?;
    match fs::DirBuilder::new().mode(0o755).create(folder) {
        // Whatever the umask is, a registered library is for every user's loader.
        Ok(()) => fs::set_permissions(folder, Permissions::from_mode(0o755))?,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    let found = fs::symlink_metadata(folder)?;
    let is_own = found.is_dir() && found.uid() == user_id() && found.mode() & 0o022 == 0;
    if is_own { Ok(()) } else { Err(io::Error::other("it is not a folder that only this user can write")) }
}

/// By renaming, because many ranks can start at once, and a process may have the old file mapped.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let draft = path.with_extension(format!("{}-{now}.tmp", std::process::id()));
    let mut file = File::options().write(true).create_new(true).mode(0o644).open(&draft)?;
    let written = file
        .write_all(bytes)
        .and_then(|()| file.set_permissions(Permissions::from_mode(0o644)))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// A path that needs no file system, and lasts as long as this process.
pub fn into_memory(name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
    let mut file = File::from(rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    // Through this process, because the program may close the descriptors that it inherits.
    let path = Path::new("/proc/self").canonicalize()?.join(format!("fd/{}", file.as_raw_fd()));
    let _ = file.into_raw_fd();
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpack(store: &Path) -> io::Result<PathBuf> {
        into_folder(store, "1", "lib.so", b"library")
    }

    #[test]
    fn a_good_copy_is_kept_and_a_damaged_one_replaced() {
        let home = tempfile::tempdir().unwrap();
        let store = home.path().join("share/clmem");
        let path = unpack(&store).unwrap();
        let first = File::open(&path).unwrap();
        assert_eq!(fs::metadata(unpack(&store).unwrap()).unwrap().ino(), first.metadata().unwrap().ino());

        fs::write(&path, b"librarx").unwrap();
        assert_eq!(fs::read(unpack(&store).unwrap()).unwrap(), b"library");
        assert_ne!(fs::metadata(&path).unwrap().ino(), first.metadata().unwrap().ino());
        assert_eq!(store.join("1").read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_folder_that_others_could_change_is_refused() {
        let home = tempfile::tempdir().unwrap();
        let [open, link] = ["open", "link"].map(|name| home.path().join(name));
        fs::create_dir(&open).unwrap();
        fs::set_permissions(&open, Permissions::from_mode(0o777)).unwrap();
        std::os::unix::fs::symlink(home.path(), &link).unwrap();
        for store in [open, link] {
            assert!(unpack(&store).unwrap_err().to_string().contains("only this user"));
            assert!(!store.join("1").exists());
        }
    }

    #[test]
    fn another_process_can_read_the_copy_in_memory() {
        let path = into_memory("lib.so", b"library").unwrap();
        assert_eq!(std::process::Command::new("cat").arg(path).output().unwrap().stdout, b"library");
    }
}
