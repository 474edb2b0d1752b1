//! The chart is fit for GitOps, and the kustomize base is the same thing.

use std::fs;

use anyhow::Result;
use picket_lab::installation::{CHART, documents, files_below, kustomize, render, shipped};

use super::{every_value, objects};

/// Beginnings of the template functions and objects whose result depends on more than the values.
const UNSTEADY: &[&str] = &[
    "lookup",
    "rand",
    "shuffle",
    "uuidv4",
    "now",
    "genCA",
    "genPrivateKey",
    "genSelfSigned",
    "genSigned",
    "htpasswd",
    "bcrypt",
    "encryptAES",
    "getHostByName",
    "Capabilities",
    "Revision",
    "IsInstall",
    "IsUpgrade",
];

#[test]
fn rendering_twice_gives_the_same_bytes() -> Result<()> {
    for values in [String::new(), every_value()?] {
        assert!(render(&values)? == render(&values)?, "it differs with the values {values:?}");
    }
    Ok(())
}

/// Rendering alone would miss these: a lookup finds nothing, and the time is the same for a while.
#[test]
fn no_template_asks_the_cluster_the_clock_or_the_dice() -> Result<()> {
    for file in files_below(&shipped(CHART).join("templates"))? {
        let text = fs::read_to_string(&file)?;
        let actions = text.split("{{").skip(1).filter_map(|it| Some(it.split_once("}}")?.0));
        let code = actions.filter(|action| !action.contains("/*"));
        for word in code.flat_map(|action| action.split(|c: char| !c.is_alphanumeric())) {
            let is_unsteady = UNSTEADY.iter().any(|it| word.starts_with(it));
            assert!(!is_unsteady, "{} uses {word}", file.display());
        }
    }
    Ok(())
}

#[test]
fn there_is_no_secret_hook_or_webhook() -> Result<()> {
    for object in objects(&every_value()?)? {
        let (kind, metadata) = (object["kind"].to_string(), &object["metadata"]);
        assert!(!kind.contains("Secret") && !kind.contains("Webhook"), "there is a {kind}");
        assert!(object["spec"]["conversion"]["webhook"].is_null(), "{metadata}");
        assert!(!metadata["annotations"].to_string().contains("/hook"), "{metadata}");
    }
    Ok(())
}

#[test]
fn the_kustomize_base_is_the_chart_with_no_values() -> Result<()> {
    let mut base = documents(&kustomize(&shipped("deploy/kustomize"))?)?;
    base.retain(|object| object["kind"] != "Namespace");
    // Kustomize writes numbers in its own way, so the chart goes through it too.
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("chart.yaml"), render("")?)?;
    fs::write(folder.path().join("kustomization.yaml"), "resources: [chart.yaml]")?;
    let chart = documents(&kustomize(folder.path())?)?;
    for (one, other) in [(&base, &chart), (&chart, &base)] {
        for object in one {
            let (kind, name) = (&object["kind"], &object["metadata"]["name"]);
            assert!(other.contains(object), "{kind} {name} differs; run `make kustomize`");
        }
    }
    Ok(())
}

/// The manual's `kubectl delete -k` selects by this label.
#[test]
fn all_but_the_crds_has_a_component() -> Result<()> {
    for object in objects("")? {
        let has_component = object["metadata"]["labels"]["app.kubernetes.io/component"].is_string();
        let is_crd = object["kind"] == "CustomResourceDefinition";
        assert_ne!(has_component, is_crd, "{} {}", object["kind"], object["metadata"]);
    }
    Ok(())
}
