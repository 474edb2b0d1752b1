//! A monitor's entry in ceph-csi's configuration.

use std::net::SocketAddr;

use fastrand::Rng;
use picket_api::ceph_csi::Monitor;

use crate::random;

/// The fencer writes what it has parsed, and the agent parses that again.
pub fn check(input: &[u8]) {
    match String::from_utf8_lossy(input).parse::<Monitor>() {
        Ok(monitor) => {
            assert!(monitor.host.bytes().all(|byte| byte.is_ascii_graphic()), "{monitor:?}");
            assert_eq!(monitor.to_string().parse(), Ok(monitor));
        }
        Err(error) => assert!(!error.contains(char::is_control), "{error:?}"),
    }
}

pub fn sample(rng: &mut Rng) -> Vec<u8> {
    let (ip, port) = (random::ip(rng), rng.u16(1..));
    let (socket, name) = (SocketAddr::new(ip, port), format!("mon-{}.svc", rng.lowercase()));
    let (entry, host, port) = match rng.u8(..5) {
        0 => (format!(" {ip} "), ip.to_string(), None),
        1 => (socket.to_string(), ip.to_string(), Some(port)),
        2 => (format!("v{}:{socket}/0", rng.u8(1..=2)), ip.to_string(), Some(port)),
        3 => (name.to_uppercase(), name, None),
        _ => (format!("{name}:{port}"), name, Some(port)),
    };
    assert_eq!(entry.parse(), Ok(Monitor { host, port }));
    entry.into_bytes()
}
