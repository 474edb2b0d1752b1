//! Stand-ins for Ceph's monitors, which know only the greeting of messenger v1.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::network::listen_far;

/// Shorter than any timeout of one read, so only a deadline for the whole greeting ends it.
const TRICKLE_PAUSE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub enum Manner {
    Proper,
    Rubbish,
    Trickle,
    /// It names another address as its own than the one that was dialled.
    BehindBalancer,
}

pub struct StandInMonitor {
    /// Its address on the storage network.
    pub name: String,
    pub port: u16,
    manner: Arc<Mutex<Manner>>,
}

impl StandInMonitor {
    pub fn start(port: u16) -> Result<Self> {
        let listener = listen_far(port)?;
        let manner = Arc::new(Mutex::new(Manner::Proper));
        let monitor = Self { name: format!("10.2.0.1:{port}"), port, manner: manner.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let manner = *manner.lock().expect("no holder panics");
                thread::spawn(move || greet(client, manner));
            }
        });
        Ok(monitor)
    }

    pub fn behave(&self, manner: Manner) {
        *self.manner.lock().expect("no holder panics") = manner;
    }
}

fn greet(mut client: TcpStream, manner: Manner) -> io::Result<()> {
    let mut own = client.local_addr()?;
    if matches!(manner, Manner::BehindBalancer) {
        own.set_ip([10, 9, 0, 1].into());
    }
    let greeting = [&b"ceph v027"[..], &address(own), &address(client.peer_addr()?)].concat();
    match manner {
        Manner::Proper | Manner::BehindBalancer => client.write_all(&greeting)?,
        Manner::Rubbish => client.write_all(&b"\x1b[2J\xff\x00\"\n".repeat(512))?,
        Manner::Trickle => {
            for byte in greeting {
                client.write_all(&[byte])?;
                thread::sleep(TRICKLE_PAUSE);
            }
        }
    }
    client.set_read_timeout(Some(crate::DEADLINE))?;
    io::copy(&mut client, &mut io::sink()).map(drop)
}

/// A type, a nonce and a big-endian `sockaddr_storage`.
fn address(socket: SocketAddr) -> Vec<u8> {
    let (family, ip) = match socket.ip().to_canonical() {
        IpAddr::V4(ip) => (2, ip.octets().to_vec()),
        IpAddr::V6(ip) => (10, [&[0; 4][..], &ip.octets()].concat()),
    };
    let mut bytes = [&[0; 9][..], &[family], &socket.port().to_be_bytes(), &ip].concat();
    bytes.resize(136, 0);
    bytes
}
