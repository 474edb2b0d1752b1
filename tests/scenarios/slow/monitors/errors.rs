//! Each way in which a key can fail is named on the backend, and by `doctor`.

use anyhow::{Result, ensure};
use picket_lab::plugin::Plugin;
use picket_lab::{KEY_SECRET, Lab, Way, scenario};
use serde_json::{Value, json};

use super::BACKEND;
use crate::expect;

const LIST: &str = r#"allow command "osd blocklist ls""#;

fn set_spec(lab: &Lab, spec: Value) -> Result<()> {
    lab.patch(BACKEND, &json!({"spec": spec}))
}

fn set_key(lab: &Lab, key: &str) -> Result<()> {
    lab.patch(KEY_SECRET, &json!({"stringData": {"userKey": key}}))
}

/// Each change of the backend brings a drill.
fn drill_with(lab: &Lab, caps: &str, every: &str) -> Result<()> {
    lab.set_key_caps(caps)?;
    set_spec(lab, json!({"drillEvery": every}))
}

/// What the security page says of the example's caps.
fn the_key_can_do_no_more_than_it_must(lab: &Lab) -> Result<()> {
    let key = lab.ceph(&["auth", "get-key", "client.picket"])?;
    let run = |words: &str| {
        let user = ["--id", "picket", "--key", key.trim()].into_iter();
        lab.ceph(&Vec::from_iter(user.chain(words.split(' '))))
    };
    for entry in ["range _ 192.0.2.1:0/32", "range _ [2001:db8::1]:0/128", "_ 192.0.2.1:0/0"] {
        for verb in ["add", "rm"] {
            run(&format!("osd blocklist {}", entry.replace('_', verb)))?;
        }
    }
    let everything = run("osd blocklist range add 192.0.2.1:0/0").expect_err("it takes a /0");
    ensure!(everything.to_string().contains("does not parse as a CIDR range"), "{everything}");
    for words in [
        "osd blocklist range add 192.0.2.0:0/24",
        "osd blocklist range add [2001:db8::]:0/32",
        "osd blocklist add 192.0.2.1:0/4711",
        "osd blocklist clear",
        "osd out 0",
        "osd set nodown",
        "fs fail myfs",
        "mds repaired 0",
        "config set global mon_lease 1",
        "auth ls",
    ] {
        let error = run(words).expect_err(words).to_string();
        ensure!(error.contains("access denied"), "{error}");
    }
    Ok(())
}

#[test]
fn each_is_named_with_its_remedy() -> Result<()> {
    let plugin = Plugin::build()?;
    scenario(expect::tuned_with(Way::Monitors), |lab| {
        let named = |kind, reason, words: &str| {
            let message = expect::condition(lab, BACKEND, kind, reason)?;
            ensure!(message.contains(words), "{message}");
            plugin.run(lab, "doctor")?.expect(3, &[words]).map(drop)
        };
        let unreadable = |reason, words| {
            expect::condition(lab, BACKEND, "Ready", reason)?;
            named("BlocklistReadable", reason, words)
        };

        the_key_can_do_no_more_than_it_must(lab)?;
        set_key(lab, "not a key")?;
        unreadable("KeyMalformed", "begins with AQ or Ag")?;
        set_key(lab, &lab.ceph(&["auth", "get-key", "client.csi-rbd-node"])?)?;
        unreadable("KeyRefused", "refused the user or its key")?;
        lab.shell(&format!("kubectl delete {KEY_SECRET}"))?;
        unreadable("SecretNotFound", "no Secret rook-ceph/rook-ceph-client-picket")?;
        set_spec(lab, json!({"monitorSecret": {"name": "rook-csi-rbd-provisioner"}}))?;
        unreadable("SecretForbidden", "may not read Secret rook-ceph/rook-csi-rbd-provisioner")?;
        lab.serve_ceph_client()?;
        lab.set_key_caps(r#"allow command "osd blocklist""#)?;
        lab.set_backend_key(true)?;
        unreadable("CannotList", "may not run `osd blocklist ls`")?;

        drill_with(lab, LIST, "2h")?;
        named("Drilled", "CannotAdd", "no node can be fenced")?;
        expect::condition(lab, BACKEND, "Ready", "CannotAdd")?;
        let add = format!(r#"{LIST}, allow command "osd blocklist" with blocklistop=add"#);
        drill_with(lab, &add, "3h")?;
        named("Drilled", "CannotRemove", "no fence can be lifted")?;
        lab.serve_ceph_client()?;
        lab.wait_for_drill()?;

        let other = json!({"status": {"fsid": "11111111-2222-3333-4444-555555555555"}});
        let (status, fsid) = (format!("{BACKEND} --subresource=status"), lab.ceph(&["fsid"])?);
        lab.patch(&status, &other)?;
        unreadable("OtherCluster", fsid.trim())?;
        expect::metric(
            lab,
            r#"picket_backend_blocklist_readable{backend="rook-ceph",reason="OtherCluster"} 0"#,
        )?;
        set_spec(lab, json!({"monitors": [format!("{}:3301", picket_lab::MONITOR_ADDRESS)]}))?;
        unreadable("NoMonitorReachable", "the fencer reaches no monitor")?;

        lab.patch(&status, &json!({"status": {"fsid": fsid.trim()}}))?;
        set_spec(lab, json!({"monitors": null}))?;
        lab.wait_for_drill()?;
        expect::condition(lab, BACKEND, "Ready", "Discovered")?;
        expect::nothing_fenced(lab)?;

        // A second monitor that never starts leaves the first without a majority.
        lab.ceph_command("timeout")?
            .args(["10", "ceph", "mon", "add", "b", "10.77.1.9"])
            .status()?;
        unreadable("NoQuorum", "no quorum")
    })
}
