//! What this process sends to `clmem run`. cli/src/linux/collector.rs is the other end, and describes the messages.

use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use clmem_ledger::SUPERVISOR_VARIABLE;
use clmem_report::Report;
use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SocketAddrUnix, SocketFlags, SocketType,
};

/// How long a stopped `clmem run` can hold up the host's exit.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn unix_socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?)
}

fn connect() -> Option<OwnedFd> {
    let name = std::env::var_os(SUPERVISOR_VARIABLE)?;
    // The name is both an abstract one, which no other network namespace sees, and a path, which a sandbox may hide.
    let addresses = [SocketAddrUnix::new_abstract_name(name.as_encoded_bytes()), SocketAddrUnix::new(&*name)];
    addresses.iter().flatten().find_map(|address| {
        let socket = unix_socket().ok()?;
        net::connect(&socket, address).ok()?;
        // Once `clmem run` has gone, anyone could take the name.
        Some(socket).filter(peer_is_own_user)
    })
}

/// rustix cannot ask this of a peer outside our pid namespace, whose pid reads as 0.
fn peer_is_own_user(socket: &OwnedFd) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: `peer` has room for `size` bytes.
    unsafe {
        let value = (&raw mut peer).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, value, &raw mut size) == 0
            && peer.uid == libc::geteuid()
    }
}

/// Sends a ledger, or a trace's spool and file, or else no descriptor to say that the ledger is private.
pub(super) fn send_to_supervisor(fds: &[BorrowedFd]) -> bool {
    let Some(socket) = connect() else { return false };
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(fds));
    net::sendmsg(&socket, &[IoSlice::new(b"L")], &mut control, net::SendFlags::NOSIGNAL) == Ok(1)
}

/// Sends the last report of a process whose ledger is private. False if it could not be sent.
pub fn send_report_to_supervisor(report: &Report) -> bool {
    let send = |mut stream: UnixStream| {
        stream.set_nonblocking(false)?;
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.write_all(format!("R{}", report.to_json()).as_bytes())
    };
    super::without_io_signals(|| connect().is_some_and(|socket| send(socket.into()).is_ok()))
}
