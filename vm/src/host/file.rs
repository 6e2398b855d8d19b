//! What a guest's descriptor leads to.

use syscalls::Sysno;

use super::call::{address_mut, call};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum File {
    /// A regular file, a folder or a disk: using it never waits for another thread.
    Storage,
    /// A terminal, `/dev/null` and the like.
    Device,
    /// Both ends have one inode.
    Pipe {
        inode: u64,
    },
    Socket {
        inode: u64,
    },
    /// An eventfd, an epoll instance or another object with no inode of its own.
    Anonymous,
    Closed,
}

impl File {
    pub fn behind(descriptor: i32) -> Self {
        let mut status = [0u64; 18];
        if call(Sysno::fstat, [descriptor as u64, address_mut(&mut status)]).is_err() {
            return Self::Closed;
        }
        let (inode, mode) = (status[1], status[3] as u32);
        match mode & libc::S_IFMT {
            libc::S_IFIFO => Self::Pipe { inode },
            libc::S_IFSOCK => Self::Socket { inode },
            libc::S_IFCHR => Self::Device,
            0 => Self::Anonymous,
            _ => Self::Storage,
        }
    }
}

/// The start of a connected socket's own address and of its peer's: the family, then any port.
pub fn socket_addresses(descriptor: i32) -> Option<[[u16; 2]; 2]> {
    let ask = |name| {
        let (mut address, mut len) = ([0u16; 2], 4u32);
        call(name, [descriptor as u64, address_mut(&mut address), address_mut(&mut len)])
            .ok()
            .map(|_| address)
    };
    Some([ask(Sysno::getsockname)?, ask(Sysno::getpeername)?])
}

pub fn is_stream(socket: i32) -> bool {
    let (mut kind, mut len) = (0i32, 4u32);
    let args = [
        socket as u64,
        libc::SOL_SOCKET as u64,
        libc::SO_TYPE as u64,
        address_mut(&mut kind),
        address_mut(&mut len),
    ];
    call(Sysno::getsockopt, args).is_ok() && kind == libc::SOCK_STREAM
}
