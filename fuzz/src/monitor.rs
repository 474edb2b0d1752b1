//! A monitor's entry in ceph-csi's configuration.

use std::net::SocketAddr;

use fastrand::Rng;
use picket_api::ceph_csi::Monitor;
use proptest::prelude::*;
use proptest::sample::select;

use crate::sample::{Sample, draw};
use crate::values;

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
    draw(samples(), rng)
}

pub(crate) fn samples() -> impl Strategy<Value = Sample> {
    let entries = (values::ip(), 1..=u16::MAX, r"mon-[a-z]\.svc", 1..=2).prop_flat_map(
        |(ip, port, name, version)| {
            let socket = SocketAddr::new(ip, port);
            select(vec![
                (format!(" {ip} "), ip.to_string(), None),
                (socket.to_string(), ip.to_string(), Some(port)),
                (format!("v{version}:{socket}/0"), ip.to_string(), Some(port)),
                (name.to_uppercase(), name.clone(), None),
                (format!("{name}:{port}"), name, Some(port)),
            ])
        },
    );
    entries.prop_map(|(entry, host, port)| {
        let monitor = Ok(Monitor { host, port });
        Sample::text(entry, move |entry| assert_eq!(entry.parse(), monitor))
    })
}
