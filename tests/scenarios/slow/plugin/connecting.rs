//! The flags, the errors, completion and a large cluster, on a control plane with no real node.

use std::fs;
use std::net::TcpListener;
use std::process::Stdio;

use anyhow::{Context, Result};
use picket_lab::plugin::{Plugin, Ran};
use picket_lab::{Lab, Run, api_scenario, wait_until};
use serde_json::{Value, json};

use super::items;
use crate::expect::DEADLINE;

/// More than one page of a list.
const NODES: usize = 520;

fn before_picket_is_installed(plugin: &Plugin, lab: &Lab) -> Result<()> {
    plugin.run(lab, "status")?.expect(1, &["Picket is not installed"])?;
    plugin
        .run(lab, "doctor")?
        .expect(3, &["has no CRD for cephbackends", "the NetworkFence CRD is missing"])?;
    assert!(plugin.json(lab, "report")?["unread"]["failovers"].is_string());
    let crds = plugin.run(lab, "crds")?.stdout;
    lab.admin_command("kubectl")?.args(["create", "-f", "-"]).pipe(crds.as_bytes())?;
    lab.kubectl(&["wait", "--for=condition=Established", "crds", "--all"])?;
    wait_until("the kinds to be served", DEADLINE, || {
        Ok(plugin.run(lab, "status")?.code == Some(0))
    })?;
    plugin
        .run(lab, "status")?
        .expect(0, &["NO FENCER IS WORKING", "There is no CephBackend"])
        .map(drop)
}

fn the_flags_choose_the_cluster(plugin: &Plugin, lab: &Lab) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name).display().to_string();
    let credentials = picket_lab::folder().join("credentials").display().to_string();
    let (admin, ca) = (format!("{credentials}/admin.kubeconfig"), format!("{credentials}/ca.crt"));
    let config: Value = serde_json::from_slice(&fs::read(&admin)?)?;
    let server = config["clusters"][0]["cluster"]["server"].as_str().context("no server")?;
    let token = config["users"][0]["user"]["token"].as_str().context("no token")?;
    let other = json!({
        "current-context": "stale",
        "users": [{"name": "stale", "user": {"token": "expired"}}],
        "contexts": [{"name": "stale", "context": {"cluster": "lab", "user": "stale"}}],
    });
    fs::write(path("other"), other.to_string())?;
    // It accepts connections, and never answers.
    let mute = lab.within("control", || TcpListener::bind("127.0.0.1:0"))??;
    let mute_flags = format!("-s https://{} --request-timeout 1s", mute.local_addr()?);

    let (none, merged) = (path("none"), format!("{}:{}:{admin}", path("other"), path("none")));
    let direct = format!("-s {server} --token {token}");
    let status = |files: &str, flags: &str, code, phrase| {
        let mut command = plugin.kubectl(lab, &format!("picket status {flags}"))?;
        Ran::of(command.env("KUBECONFIG", files))?.expect(code, &[phrase]).map(drop)
    };
    let fine = "nodes protected";
    status(&none, "", 1, "no kubeconfig names a cluster")?;
    status(&none, &format!("--kubeconfig {admin}"), 0, fine)?;
    status(&admin, &format!("--kubeconfig {none}"), 1, "cannot use the kubeconfig")?;
    status(&merged, "", 1, "does not accept your credentials")?;
    status(&merged, "--context lab", 0, fine)?;
    status(&merged, "--user lab --cluster lab", 0, fine)?;
    status(&none, &format!("{direct} --certificate-authority {ca}"), 0, fine)?;
    status(&none, &format!("{direct} --insecure-skip-tls-verify"), 0, fine)?;
    status(&none, &direct, 1, "certificate")?;
    status(&admin, "--as nobody", 1, "forbidden")?;
    status(&admin, "--as nobody --as-group system:masters", 0, fine)?;
    status(&admin, "-o yaml", 2, "json")?;
    status(&admin, &mute_flags, 1, "did not answer within 1s")?;
    drop(mute);
    status(&admin, &mute_flags, 1, "cannot reach")
}

fn a_large_cluster_fits_a_screen(plugin: &Plugin, lab: &Lab) -> Result<()> {
    let node =
        |n| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("w{n}")}});
    let policy = json!({
        "apiVersion": "picket.dev/v1", "kind": "FailoverPolicy",
        "metadata": {"name": "p"}, "spec": {"mode": "Enforce"},
    });
    lab.apply(&Vec::from_iter((0..NODES).map(node).chain([policy])))?;
    let condition = json!({
        "type": "Ready", "status": "False", "reason": "Planted",
        "message": "\x1b[2J\u{202e}", "lastTransitionTime": "2030-01-01T00:00:00Z",
    });
    lab.patch(
        "failoverpolicy/p --subresource=status",
        &json!({"status": {"conditions": [condition]}}),
    )?;
    let status = plugin
        .run(lab, "status")?
        .expect(0, &["0 of 520 nodes", "Planted: �[2J�", "and 510 more"])?;
    assert!(status.stdout.lines().count() < 50);
    assert!(!status.stdout.contains(|c: char| c.is_control() && c != '\n'));
    assert_eq!(items(&plugin.json(lab, "status")?["nodes"]).count(), NODES);
    assert!(plugin.run(lab, "status --all")?.stdout.lines().count() > NODES);
    plugin.run(lab, "explain w9999")?.expect(1, &["there is no node w9999"])?;

    let mut command = plugin.kubectl(lab, "picket report")?;
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    drop(child.stdout.take());
    assert_eq!(Ran::from(child.wait_with_output()?).expect(0, &[])?.stderr, "");
    Ok(())
}

fn a_node_that_is_replaced_during_the_question_is_spared(plugin: &Plugin, lab: &Lab) -> Result<()> {
    let replace = || {
        lab.kubectl(&["delete", "node/w7"])?;
        lab.apply(&[json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "w7"}})])?;
        Ok("y")
    };
    plugin
        .converse(lab, "fence w7", "[y/N] ", replace)?
        .expect(1, &["cannot be fenced now", "replaced"])?;
    assert!(lab.failovers()?.is_empty());
    plugin.run(lab, "fence node/w7 --yes")?.expect(0, &["Failover w7-manual-"])?;
    plugin.run(lab, "release w7 --yes")?.expect(1, &["is Pending"]).map(drop)
}

fn kubectl_completes_it(plugin: &Plugin, lab: &Lab) -> Result<()> {
    let offers = |words: &str| {
        anyhow::Ok(
            Ran::of(&mut plugin.kubectl(lab, &format!("__complete picket {words}"))?)?.stdout,
        )
    };
    assert_eq!(offers("wh")?, "what-if\n:4\n");
    assert_eq!(offers("fence --yes w519")?, "w519\n:4\n");
    assert_eq!(offers("fence --as nobody w519")?, ":4\n");
    assert_eq!(offers("release --even")?, "--even-if-alive\n:4\n");

    let script = plugin.run(lab, "completion bash")?.stdout;
    let tab = r#"COMP_WORDS=(kubectl-picket doc) COMP_CWORD=1
        "$(complete -p kubectl-picket | sed 's/.*-F \([^ ]*\).*/\1/')" kubectl-picket doc kubectl-picket
        echo "${COMPREPLY[@]}""#;
    assert_eq!(
        lab.admin_command("bash")?.pipe(format!("{script}\n{tab}").as_bytes())?,
        b"doctor\n"
    );
    Ok(())
}

#[test]
fn it_connects_as_kubectl_does_and_says_why_it_cannot() -> Result<()> {
    let plugin = &Plugin::build()?;
    api_scenario(|lab| {
        before_picket_is_installed(plugin, lab)?;
        the_flags_choose_the_cluster(plugin, lab)?;
        a_large_cluster_fits_a_screen(plugin, lab)?;
        a_node_that_is_replaced_during_the_question_is_spared(plugin, lab)?;
        kubectl_completes_it(plugin, lab)
    })
}
