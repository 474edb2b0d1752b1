use std::io::Write;
use std::net::TcpListener;
use std::process::Command;
use std::{fs, thread};

use picket_released::{assert_kept, flags, keys};

const AGENT: &str = env!("CARGO_BIN_EXE_picket-agent");

#[test]
fn no_released_flag_is_gone() {
    assert_kept("flags", "agent", flags(AGENT));
}

/// A stand-in for a monitor on loopback, which sends this and hangs up.
fn monitor(greeting: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let flag = format!("--monitor={}", listener.local_addr().unwrap());
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut client| drop(client.write_all(&greeting)));
    });
    flag
}

#[test]
fn no_released_key_of_check_is_gone() {
    // The first protocol's banner, the monitor's address, and ours.
    let mut greeting = [&b"ceph v027"[..], &[0; 144], &[0, 2, 0, 0, 10, 0, 0, 1]].concat();
    greeting.resize(281, 0);
    let monitors = [monitor(greeting), monitor(Vec::new())];

    // A volume with no mount and no vol_data.json makes a finding that names it.
    let kubelet = tempfile::tempdir().unwrap();
    let volume = kubelet.path().join("pods/1/volumes/kubernetes.io~csi/pv");
    fs::create_dir_all(volume.join("mount")).unwrap();
    fs::write(volume.join("vol_data.json"), "{").unwrap();

    let check = |folder: &str| {
        let mut check = Command::new(AGENT);
        check.args(["check", "--output=json", "--kubelet-dir"]).arg(kubelet.path().join(folder));
        let output = check.args(&monitors).env_clear().output().unwrap();
        keys(&serde_json::from_slice(&output.stdout).unwrap())
    };
    let keys = ["", "missing"].into_iter().flat_map(check);
    // What is under these depends on the machine. The NodeHealth has the same types.
    let is_of_any_machine =
        |key: &String| !key.contains(".elements") && !key.contains(".checksOff");
    assert_kept("json", "check", keys.filter(is_of_any_machine).collect());
}
