//! Probes many filesystems with one process that stays, and wakes the agent once for all of them.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use tokio::process::Child;
use tokio::time::sleep;

use super::probe::{self, Method, Target};

/// So many requests with paths of this length, and their answers, fit into a socket's buffer.
pub const MAX_TARGETS: usize = 128;
const MAX_PATH: usize = 512;

/// Only a filesystem on a block device, for which the kernel answers from its cache.
pub fn takes(Target { key, path }: &Target) -> bool {
    key.root.is_none() && key.lane.1 != Method::ReadDevice && path.as_os_str().len() <= MAX_PATH
}

pub struct Batch {
    /// First, so that it is killed before it can take half a request for a whole one.
    process: Child,
    /// The runtime does not watch it, or each answer would wake the agent.
    socket: UnixStream,
}

impl Batch {
    pub fn start() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let (input, output) = (OwnedFd::from(theirs.try_clone()?), OwnedFd::from(theirs));
        Ok(Self { process: probe::command().stdin(input).stdout(output).spawn()?, socket })
    }

    /// Returns the errno of each target, or 0. If `patience` passes with no answer, it returns those
    /// so far. The process then ends once it is through with the next target, and touches no other.
    pub async fn probe(&mut self, targets: &[Target], patience: Duration) -> io::Result<Vec<i32>> {
        self.socket.write_all(&Vec::from_iter(targets.iter().flat_map(Target::request)))?;
        let mut bytes = Vec::new();
        while bytes.len() < size_of::<i32>() * targets.len() {
            sleep(patience).await;
            if !self.has_read(&mut bytes) {
                // The answers that it has written can still be read, and its next write fails.
                self.socket.shutdown(Shutdown::Read)?;
                self.has_read(&mut bytes);
                break;
            }
        }
        Ok(bytes.as_chunks().0.iter().map(|errno| i32::from_le_bytes(*errno)).collect())
    }

    fn has_read(&mut self, bytes: &mut Vec<u8>) -> bool {
        let before = bytes.len();
        // It ends with an error once nothing is left, and keeps what it has read.
        let _ = self.socket.read_to_end(bytes);
        bytes.len() > before
    }

    pub fn into_process(self) -> Child {
        self.process
    }
}
