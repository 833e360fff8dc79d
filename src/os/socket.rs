//! Unix sockets with abstract names, which need no file. Such a name has no permissions, so each end checks the other's user.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Instant;

use nix::sys::socket::{self, AddressFamily, Backlog, ControlMessage, MsgFlags, SockFlag, SockType, UnixAddr, sockopt};
use nix::unistd;

use super::{sys, wait};

/// Serves this user's processes.
pub(crate) struct Server(UnixListener);

impl Server {
    /// Fails with `AddrInUse` if another process has the name.
    pub(crate) fn bind(name: &str) -> io::Result<Self> {
        let socket = new_socket()?;
        socket::bind(socket.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
        socket::listen(&socket, Backlog::MAXALLOWABLE)?;
        Ok(Self(socket.into()))
    }

    /// A client that is waiting. Fails with `PermissionDenied` if it is another user's.
    pub(crate) fn accept(&self) -> io::Result<UnixStream> {
        let (client, _) = self.0.accept()?;
        require_same_user(&client)?;
        Ok(client)
    }

    /// Hands descriptors to one waiting client, and hangs up. It reads nothing, so no client can hold it up or mislead it.
    pub(crate) fn serve_one(&self, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let client = self.accept()?;
        let numbers: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&numbers)];
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        socket::sendmsg::<()>(client.as_raw_fd(), &[IoSlice::new(&[0])], &rights, flags, None)?;
        Ok(())
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A connection that does not block. Fails with `PermissionDenied` if the server of `name` is another user's.
pub(crate) fn connect(name: &str) -> io::Result<UnixStream> {
    let socket = new_socket()?;
    socket::connect(socket.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    require_same_user(&socket)?;
    Ok(socket.into())
}

/// The descriptors that the server of `name` hands out.
pub(crate) fn fetch_descriptors(name: &str, deadline: Instant) -> io::Result<Vec<OwnedFd>> {
    let socket = connect(name)?;
    wait::for_input(&[socket.as_fd()], deadline)?;
    sys::receive_descriptors(socket.as_fd())
}

/// A non-blocking socket, since `connect` would wait for ever on a server that accepts nobody.
fn new_socket() -> io::Result<OwnedFd> {
    Ok(socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)?)
}

fn require_same_user(connection: &impl AsFd) -> io::Result<()> {
    let peer = socket::getsockopt(connection, sockopt::PeerCredentials)?;
    if peer.uid() == unistd::geteuid().as_raw() { Ok(()) } else { Err(ErrorKind::PermissionDenied.into()) }
}
