//! What `doctor`, `what-if` and `fence` know of this shape.

use anyhow::{Result, ensure};
use picket_lab::plugin::Plugin;
use picket_lab::{Options, Way, scenario, wait_until};
use serde_json::json;

use super::{DEADLINE, compact};

#[test]
fn they_name_what_a_loss_would_cost_and_what_would_be_faster() -> Result<()> {
    let plugin = Plugin::build()?;
    scenario(Options { tuned: false, ..compact(Way::Monitors) }, |lab| {
        let _writers = lab.start_writers("n2")?;
        let says = |words: &str, expected: &[&str], absent: &[&str]| {
            wait_until(&format!("`{words}` to say {expected:?}"), DEADLINE, || {
                let text = plugin.json(lab, words)?.to_string();
                let is_right = expected.iter().all(|it| text.contains(it))
                    && !absent.iter().any(|it| text.contains(it));
                ensure!(is_right, "it says {text}");
                Ok(true)
            })
        };
        let losses = ["CephQuorumLost", "NoMdsStandby", "EtcdMajorityLost"];
        says(
            "doctor",
            &["does not shorten mon_lease", "nodeStatusUpdateFrequency", "The risk"],
            &losses,
        )?;
        let faster = ["Fenced", "set mon_lease", "set nodeStatusUpdateFrequency", "The risk"];
        says("what-if n2", &faster, &[&losses[..], &["CephDaemonCutOff"]].concat())?;
        says("what-if n2 n3", &losses, &[])?;

        // The command at the top of the profile.
        lab.shell(
            "cd deploy/examples/tuned && sed -n 's/^#   kubectl/kubectl/p' rook.yaml | bash -e",
        )?;
        says("doctor", &["the settings of the tuned profile"], &["does not shorten"])?;

        says("what-if n2", &["Fenced"], &["set mon_lease"])?;

        let edit = |deployment: &str, pod| {
            let spec = json!({"spec": {"template": {"spec": pod}}});
            lab.patch(&format!("-n rook-ceph deployment/rook-ceph-{deployment}"), &spec)
        };
        let on_n2 = json!({"kubernetes.io/hostname": "n2"});
        edit("mgr-a", json!({"hostNetwork": true, "nodeSelector": on_n2}))?;
        says("what-if n2", &["CephDaemonCutOff", "the active mgr a"], &["the MDS"])?;
        plugin.run(lab, "fence n2")?.expect(1, &["CephDaemonCutOff", "no answer"])?;

        for deployment in ["mon-c", "mds-myfs-b"] {
            edit(deployment, json!({"nodeSelector": {"kubernetes.io/hostname": "nowhere"}}))?;
        }
        says("doctor", &["n1, n2 (CephQuorumLost)", "n2 (NoMdsStandby)"], &[losses[2]])?;
        says("what-if n2", &losses[..2], &[losses[2]])
    })
}
