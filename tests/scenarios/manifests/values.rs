//! Each value has its effect, and the schema refuses what would have none.

use std::fs;

use anyhow::Result;
use picket_lab::installation::{
    CHART, documents, documents_in, files_below, render, render_chart, shipped,
};
use serde_json::{Value, json};

use super::{every_value, items, named, objects, pods};

/// All that the first chart's values.yaml had to have.
const OLDEST_VALUES: &str = "
image: {repository: picket}
logLevel: info
agent: {port: 9741, kubeletDir: /var/lib/kubelet}
fencer: {port: 9742}
";

fn assert_covers(every: &Value, defaults: &Value, path: &str) {
    assert!(!every.is_null() && *every != false, "every-value.yaml does not set {path}");
    for (key, default) in defaults.as_object().into_iter().flatten() {
        assert_covers(&every[key], default, &format!("{path}.{key}"));
    }
}

#[test]
fn the_file_of_every_value_misses_none() -> Result<()> {
    let defaults = documents_in(&shipped(CHART).join("values.yaml"))?;
    assert_covers(&documents(&every_value()?)?[0], &defaults[0], "");
    Ok(())
}

#[test]
fn every_value_reaches_the_pods() -> Result<()> {
    let values = documents(&every_value()?)?.remove(0);
    let objects = objects(&every_value()?)?;
    let [agent, fencer] = pods(&objects)?;
    let image = format!("registry.example/picket:v9@sha256:{}", "0123456789abcdef".repeat(4));
    for (component, pod, server) in
        [("agent", agent, ["127.0.0.1", "7445"]), ("fencer", fencer, ["2001:db8::1", "8443"])]
    {
        let (own, container) = (&values[component], &pod["spec"]["containers"][0]);
        for field in ["priorityClassName", "nodeSelector", "tolerations"] {
            assert_eq!(pod["spec"][field], own[field]);
        }
        assert_eq!(pod["spec"]["imagePullSecrets"], values["imagePullSecrets"]);
        assert_eq!(pod["metadata"]["annotations"], own["podAnnotations"]);
        assert_eq!(pod["metadata"]["labels"]["team"], own["podLabels"]["team"]);
        assert_eq!(pod["metadata"]["labels"]["app.kubernetes.io/component"], component);
        assert_eq!(container["image"], image);
        assert_eq!(container["imagePullPolicy"], "Always");
        assert_eq!(container["resources"], own["resources"]);
        assert_eq!(container["ports"][0]["containerPort"], own["port"]);
        for argument in
            [&format!("--port={}", own["port"]), "--log-level=debug", "--log-format=json"]
        {
            assert!(items(&container["args"]).any(|it| it == argument), "{component}: {argument}");
        }
        for (name, value) in ["HOST", "PORT"].into_iter().zip(server) {
            let variable = json!({"name": format!("KUBERNETES_SERVICE_{name}"), "value": value});
            assert!(items(&container["env"]).any(|it| *it == variable), "{component}: {variable}");
        }
    }
    let paths = agent["spec"].to_string();
    assert!(paths.contains("/var/lib/k0s/kubelet/pods") && !paths.contains("/var/lib/kubelet"));
    assert_eq!(named(&objects, "Deployment", "picket-fencer")?["spec"]["replicas"], 3);
    Ok(())
}

/// `helm upgrade --reuse-values` puts the older chart's values in the place of values.yaml.
#[test]
fn values_that_an_older_chart_lacked_may_be_absent() -> Result<()> {
    let (chart, copy) = (shipped(CHART), tempfile::tempdir()?);
    for file in files_below(&chart)? {
        let target = copy.path().join(file.strip_prefix(&chart)?);
        fs::create_dir_all(target.parent().unwrap())?;
        fs::copy(file, target)?;
    }
    fs::write(copy.path().join("values.yaml"), OLDEST_VALUES)?;
    let (older, current) = (documents(&render_chart(copy.path(), "")?)?, objects("")?);
    for (older, current) in pods(&older)?.into_iter().zip(pods(&current)?) {
        assert_eq!(older["metadata"], current["metadata"]);
        for field in ["image", "args", "env"] {
            let of = |pod: &Value| pod["spec"]["containers"][0][field].clone();
            assert_eq!(of(older), of(current));
        }
    }
    Ok(())
}

#[test]
fn the_default_limit_gives_way_to_a_larger_request() -> Result<()> {
    for (request, keeps_limit) in [
        ("100Mi", true),
        ("192Mi", true),
        ("200M", true),
        ("193Mi", false),
        ("0.5Gi", false),
        ("1G", false),
        ("300000000", false),
        ("'3e8'", false),
    ] {
        let objects =
            objects(&format!("agent: {{resources: {{requests: {{memory: {request}}}}}}}"))?;
        let resources = &pods(&objects)?[0]["spec"]["containers"][0]["resources"];
        assert_eq!(resources["limits"]["memory"] == "192Mi", keeps_limit, "{resources}");
    }
    Ok(())
}

#[test]
fn loosely_written_values_are_accepted() -> Result<()> {
    for values in [
        "{global: {any: thing}, enabled: true, x-anchors: [1]}",
        "{imagePullSecrets: null, logFormat: null, apiServer: null, monitoring: null}",
        "{image: {tag: null, pullPolicy: null}, logLevel: DEBUG, imagePullSecrets: {}}",
        "agent: {port: '9000', privileged: null, nodeSelector: {kubernetes.io/os: null}}",
        "agent: {priorityClassName: null, tolerations: null, resources: null}",
        "fencer: {replicas: '1', nodeSelector: [], affinity: null, tolerations: {}}",
        "fencer: {resources: {requests: {cpu: 0.5, memory: null}, limits: null}}",
    ] {
        objects(values)?;
    }
    for blank in ["logLevel: ''", "logLevel:"] {
        assert_eq!(objects(blank)?, objects("logLevel: info")?, "{blank}");
    }
    let objects = objects("image: {tag: 20300131}")?;
    assert_eq!(pods(&objects)?[0]["spec"]["containers"][0]["image"], "picket:20300131");
    Ok(())
}

#[test]
fn an_image_is_named_as_it_was_typed_or_refused_with_the_cause() -> Result<()> {
    let pinned = format!("r:5000/picket@sha256:{}", "0".repeat(64));
    for (image, expected) in [
        ("{tag: '1.10'}", "picket:1.10"),
        ("{repository: 'r:5000/picket', tag: v1}", "r:5000/picket:v1"),
        ("{repository: 'r:5000/picket:v1'}", "r:5000/picket:v1"),
        ("{repository: 'r/picket:v1', tag: v1}", "r/picket:v1"),
        (&format!("{{repository: '{pinned}'}}"), &pinned),
    ] {
        let objects = objects(&format!("image: {image}"))?;
        assert_eq!(pods(&objects)?[0]["spec"]["containers"][0]["image"], expected);
    }
    for (image, cause) in [
        ("{tag: 1.10}", "put it in quotes"),
        ("{tag: 2.0}", "put it in quotes"),
        ("{repository: 'picket:v1', tag: v2}", "give it once"),
    ] {
        let error = render(&format!("image: {image}")).expect_err(image).to_string();
        assert!(error.contains(cause), "{image}: {error}");
    }
    Ok(())
}

#[test]
fn the_fencer_is_never_privileged() -> Result<()> {
    assert_eq!(objects("fencer: {privileged: true}")?, objects("")?);
    Ok(())
}

#[test]
fn a_wrong_value_is_refused_by_name() {
    for (values, name) in [
        ("loglevel: debug", "loglevel"),
        ("logLevel: loud", "logLevel"),
        ("logFormat: yaml", "logFormat"),
        ("image: {digest: abc}", "digest"),
        ("imagePullSecrets: [pull]", "imagePullSecrets"),
        ("apiServer: {host: 'https://api.example:6443'}", "host"),
        ("agent: {port: 70000}", "port"),
        ("agent: {kubeletDir: var/lib/kubelet}", "kubeletDir"),
        ("agent: {privileged: 'false'}", "privileged"),
        ("agent: {resources: {limit: {cpu: 1}}}", "limit"),
        ("fencer: {replica: 1}", "replica"),
        ("fencer: {podLabels: {tier: 1}}", "tier"),
        ("fencer: {tolerations: [{efect: NoSchedule}]}", "efect"),
        ("monitoring: {podMonitor: {enable: true}}", "enable"),
    ] {
        let error = render(values).expect_err(values).to_string();
        let complaint = error.split_once("schema").map(|(_, complaint)| complaint);
        assert!(complaint.is_some_and(|it| it.contains(name)), "{values}: {error}");
    }
}
