//! The node's two NICs, and a second network namespace for everything at their far ends.
//!
//! | Network | Node | Far end |
//! |---|---|---|
//! | cluster, with the default route | `eth0` 10.1.0.2, fd01::2 | `port0` 10.1.0.1, fd01::1 |
//! | storage | `eth1` 10.2.0.2, fd02::2 | `port1` 10.2.0.1, fd02::1 |

use std::fs::File;
use std::net::{TcpListener, UdpSocket};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, anyhow};
use nix::sched::{CloneFlags, setns};
use picket_lab::{Run, wait_until};

use crate::DEADLINE;
use crate::sandbox::run;

pub const NODE_ADDRESS: &str = "10.1.0.2";
pub const STORAGE_ADDRESS: &str = "10.2.0.2";
pub const STORAGE_CIDR: &str = "10.2.0.0/24";

pub fn wire() -> Result<()> {
    run("ip netns add far")?;
    far("link set lo up")?;
    for (nic, net) in [(0, 1), (1, 2)] {
        plug(&format!("eth{nic}"), &format!("port{nic}"))?;
        for (on, link, host) in [(ip as fn(&str) -> _, "eth", 2), (far, "port", 1)] {
            on(&format!(
                "address add 10.{net}.0.{host}/24 dev {link}{nic}
                 address add fd0{net}::{host}/64 dev {link}{nic} nodad"
            ))?;
        }
    }
    ip("route add default via 10.1.0.1")
}

/// Adds a NIC to the node, and waits for its carrier.
pub fn plug(nic: &str, port: &str) -> Result<()> {
    ip(&format!("link add {nic} up type veth peer name {port} netns far"))?;
    far(&format!("link set {port} up"))?;
    wait_until_up(nic)
}

pub fn wait_until_up(link: &str) -> Result<()> {
    wait_until(&format!("{link} to come up"), DEADLINE, || {
        Ok(run(&format!("ip link show {link}"))?.contains("state UP"))
    })
}

/// Instead of [`wire`], puts the node's address on a tunnel with no route to its other end.
pub fn dig_dead_end_tunnel() -> Result<()> {
    ip("link add tunnel type vxlan id 1 remote 10.9.0.1 dstport 4789
        link set tunnel arp off addrgenmode none
        link set tunnel up
        address add 10.1.0.2/24 dev tunnel")
}

/// Sends ten packets into that tunnel, which counts an error for each.
pub fn lose_packets() -> Result<()> {
    let socket = UdpSocket::bind((NODE_ADDRESS, 0))?;
    (0..10).try_for_each(|_| Ok(socket.send_to(b"lost", "10.1.0.1:9").map(drop)?))
}

/// Runs `ip` on the node, once for each line.
pub fn ip(lines: &str) -> Result<()> {
    batch(Command::new("ip"), lines)
}

/// Runs `ip` at the far end, once for each line.
pub fn far(lines: &str) -> Result<()> {
    let mut ip = Command::new("ip");
    ip.args(["-netns", "far"]);
    batch(ip, lines)
}

fn batch(mut ip: Command, lines: &str) -> Result<()> {
    ip.args(["-batch", "-"]).pipe(lines.as_bytes()).with_context(|| lines.to_owned()).map(drop)
}

/// Has the far end drop what arrives for these TCP ports, and nothing else.
pub fn drop_ports(ports: &[u16]) -> Result<()> {
    let rules: String = ports.iter().map(|port| format!("tcp dport {port} drop\n")).collect();
    let ruleset = format!(
        "flush ruleset
         table inet faults {{ chain input {{ type filter hook input priority 0\n{rules} }}\n}}\n"
    );
    let mut nft = Command::new("ip");
    nft.args(["netns", "exec", "far", "nft", "-f", "-"]).pipe(ruleset.as_bytes()).map(drop)
}

/// Listens on every address of the far end.
pub fn listen_far(port: u16) -> Result<TcpListener> {
    let listen = move || {
        setns(File::open("/run/netns/far")?, CloneFlags::CLONE_NEWNET)?;
        Ok(TcpListener::bind(("::", port))?)
    };
    thread::spawn(listen).join().map_err(|_| anyhow!("cannot listen on port {port}"))?
}
