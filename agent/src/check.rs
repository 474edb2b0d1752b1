//! `picket-agent check`: the same checks, once, with no cluster.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::Write as _;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use futures::future::join_all;
use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use picket_api::NodeHealth;
use picket_api::ceph_backend::{ExpectedNetwork, MAX_MONITORS};
use picket_api::ceph_csi::Monitor;
use picket_api::checks::{Checks, Features, KnownNames, NamespacedName};
use picket_api::node_health::{BackendOrders, MAX_OSDS, MonitorReport, NodeHealthSpec};
use serde::Serialize;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::health::State;
use crate::host::{Host, Reader, files};
use crate::judgement::Judgement;
use crate::observation::{Observation, Seen};
use crate::{clients, finding, monitors, mounts, network};

/// Each step has a deadline of its own. This one keeps their sum inside the promised 15 s.
const DEADLINE: Duration = Duration::from_secs(14);
/// Between the two samples of each link's counters.
const SAMPLE_GAP: Duration = Duration::from_secs(1);
const BACKEND: &str = "ceph";
const COULD_NOT_CHECK: u8 = 2;

#[derive(clap::Args)]
pub struct Settings {
    /// The kubelet's root directory.
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,
    /// Ceph's monitors, as its own tools take them. It can be repeated.
    #[arg(long = "monitor", value_name = "HOST:PORT", value_parser = Monitor::list)]
    monitors: Vec<Vec<Monitor>>,
    /// An OSD from `ceph osd dump`. Of several, one has to answer.
    #[arg(long = "osd", value_name = "IP:PORT", requires = "monitors", value_delimiter = ',')]
    osds: Vec<SocketAddr>,
    /// The node's own address, whose links are checked too.
    #[arg(long = "node-address", value_name = "IP", env = "NODE_IP", value_delimiter = ',')]
    node_addresses: Vec<IpAddr>,
    /// The network that the monitors should be reached from.
    #[arg(long, requires = "monitors")]
    cidr: Option<IpNet>,
    /// The VLAN that they should be reached over.
    #[arg(long, value_name = "ID", requires = "monitors", value_parser = clap::value_parser!(u16).range(1..=4094))]
    vlan: Option<u16>,
    /// The MTU that the path to them should have.
    #[arg(long, requires = "monitors")]
    mtu: Option<u32>,
    /// How many members the bond on that path should have.
    #[arg(long, value_name = "COUNT", requires = "monitors")]
    bond_members: Option<u8>,
    #[arg(long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

#[derive(Serialize)]
struct Verdict {
    healthy: bool,
    /// Why the mounts could not be checked, when the network could.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    conditions: Vec<State>,
    #[serde(flatten)]
    checks: Checks,
    /// Those that Ceph sees.
    addresses: BTreeSet<IpAddr>,
    #[serde(rename = "floatingAddresses", skip_serializing_if = "Vec::is_empty")]
    floating_addresses: Vec<IpAddr>,
    /// Empty if no network was to be checked.
    #[serde(rename = "hardwareAddresses")]
    hardware_addresses: Vec<String>,
    monitors: Vec<MonitorReport>,
    features: Features,
}

pub fn run(settings: &Settings) -> ExitCode {
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| error.to_string())
        .and_then(|runtime| {
            let outcome = runtime.block_on(async { timeout(DEADLINE, examine(settings)).await });
            runtime.shutdown_background();
            outcome.unwrap_or_else(|_| Err(format!("the checks did not end within {DEADLINE:?}")))
        });
    let text = match (&outcome, settings.output) {
        (Ok(verdict), Output::Text) => as_text(verdict),
        (Ok(verdict), Output::Json) => format!("{:#}\n", serde_json::json!(verdict)),
        (Err(_), Output::Text) => String::new(),
        (Err(error), Output::Json) => format!("{:#}\n", serde_json::json!({"error": error})),
    };
    // A reader that has gone away, such as `head`, changes nothing about the verdict.
    let _ = std::io::stdout().write_all(text.as_bytes());
    match outcome {
        Ok(Verdict { error: None, healthy, .. }) => ExitCode::from(u8::from(!healthy)),
        Ok(Verdict { error: Some(error), .. }) | Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: could not check: {error}");
            ExitCode::from(COULD_NOT_CHECK)
        }
    }
}

async fn examine(settings: &Settings) -> Result<Verdict, String> {
    let dev = may_open_devices().then(|| "/dev".into());
    let host = Host {
        kubelet: settings.kubelet_dir.clone(),
        proc: "/proc".into(),
        sys: "/sys".into(),
        dev,
    };
    let orders = orders(settings)?;
    let mut judgement = Judgement::new(String::new(), settings.node_addresses.clone());
    judgement.follow(&NodeHealth::new("", orders.clone()));

    let searched = host.clone();
    // It only adds addresses. Whatever keeps it from that, the check of the mounts reports.
    let census = Reader::default().read(move || clients::search(&searched)).await;
    let kernel_addresses: Vec<_> =
        census.iter().flat_map(|census| &census.kernel_addresses).copied().collect();
    judgement.observe(Observation::now(Seen::Clients(census)));
    let (mounts, network) =
        tokio::join!(examine_mounts(host), examine_network(&mut judgement, &orders));
    network?;
    // A host with no kubelet still has a path to Ceph to report on.
    let has_network = !settings.monitors.is_empty() || !settings.node_addresses.is_empty();
    let mounts = if has_network { mounts } else { Ok(mounts?) };
    let error = mounts.as_ref().err().cloned();
    judgement.observe(Observation::now(Seen::Mounts(mounts)));

    let (assessment, report) = (judgement.assess(), judgement.report(Time(Timestamp::now())));
    let findings: Vec<_> = judgement.findings().into_iter().map(Into::into).collect();
    Ok(Verdict {
        healthy: findings.is_empty() && error.is_none(),
        error,
        conditions: assessment.conditions,
        checks: Checks { findings, ..assessment.checks },
        addresses: report.addresses(BACKEND).iter().copied().chain(kernel_addresses).collect(),
        floating_addresses: report
            .backends
            .iter()
            .flat_map(|it| it.floating_addresses.clone())
            .collect(),
        hardware_addresses: judgement.hardware_addresses().to_vec(),
        monitors: report.backends.into_iter().flat_map(|backend| backend.monitors).collect(),
        features: assessment.features,
    })
}

/// Whether this process has `CAP_SYS_ADMIN`, as a privileged agent does.
fn may_open_devices() -> bool {
    rustix::thread::capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(rustix::thread::CapabilitySet::SYS_ADMIN))
}

fn orders(settings: &Settings) -> Result<NodeHealthSpec, String> {
    let monitors: Vec<_> = settings
        .monitors
        .iter()
        .flatten()
        .map(Monitor::to_string)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    if monitors.len() > MAX_MONITORS {
        return Err(format!("give at most {MAX_MONITORS} monitors"));
    }
    if settings.osds.len() > MAX_OSDS {
        return Err(format!("give at most {MAX_OSDS} OSDs"));
    }
    let network = ExpectedNetwork {
        cidr: settings.cidr,
        vlan_id: settings.vlan,
        mtu: settings.mtu,
        bond_members: settings.bond_members,
    };
    let backend = (!monitors.is_empty()).then(|| BackendOrders {
        name: BACKEND.to_owned(),
        monitors,
        network: Some(network),
        last_addresses: Vec::new(),
        osds: settings.osds.clone(),
    });
    Ok(NodeHealthSpec {
        backends: backend.into_iter().collect(),
        names: Some(pod_names()),
        ..Default::default()
    })
}

/// The kubelet names each pod's log folder `NAMESPACE_NAME_UID`.
fn pod_names() -> KnownNames {
    let folders = files::entries(Path::new("/var/log/pods")).unwrap_or_default();
    let pods = folders.iter().filter_map(|(folder, _)| {
        let [namespace, name, uid] =
            folder.splitn(3, '_').map(finding::name).collect::<Vec<_>>().try_into().ok()?;
        Some((uid, NamespacedName { namespace, name }))
    });
    KnownNames { pods: pods.collect(), ..Default::default() }
}

async fn examine_mounts(host: Host) -> Result<mounts::Outcome, String> {
    let mut examiner = mounts::Examiner::new(host);
    examiner.survey().await?;
    let confirmed = Instant::now() + mounts::CONFIRM_AFTER;
    let outcome = examiner.probe().await?;
    if !outcome.is_unsettled {
        return Ok(outcome);
    }
    sleep_until(confirmed).await;
    examiner.survey().await
}

async fn examine_network(judgement: &mut Judgement, orders: &NodeHealthSpec) -> Result<(), String> {
    let looks = orders.backends.iter().flat_map(|it| monitors::round(it, true)).map(|it| it.1);
    // A finding takes two failures.
    let with_osds = orders.backends.iter().filter(|it| !it.osds.is_empty());
    let again = with_osds.map(|it| monitors::try_osds(it.name.clone(), it.osds.clone()));
    let (first, second) = tokio::join!(join_all(looks), join_all(again));
    for seen in first.into_iter().chain(second) {
        judgement.observe(Observation::now(seen));
    }
    let paths = judgement.paths();
    if paths == network::Paths::default() {
        return Ok(());
    }
    let mut examiner = network::Examiner::default();
    for gap in [SAMPLE_GAP, network::LEAST_GAP] {
        examiner.examine(&paths).await?;
        sleep(gap).await;
    }
    judgement.observe(Observation::now(Seen::Network(Ok(examiner.examine(&paths).await?))));
    Ok(())
}

fn as_text(verdict: &Verdict) -> String {
    let Checks { counts, findings, checks_off } = &verdict.checks;
    let mut lines = vec![format!(
        "Checked: links {}, monitors {}, volumes {}",
        counts.links, counts.monitors, counts.volumes
    )];
    for monitor in &verdict.monitors {
        lines.push(match (monitor.latency_us, &monitor.error) {
            (Some(latency), _) => {
                format!("Monitor {}: {:.1} ms", monitor.name, latency as f64 / 1000.0)
            }
            (None, error) => {
                format!("Monitor {}: {}", monitor.name, error.as_deref().unwrap_or_default())
            }
        });
    }
    lines.extend(
        verdict.addresses.iter().map(|address| format!("Ceph sees this host as {address}")),
    );
    lines.extend(verdict.floating_addresses.iter().map(|address| {
        format!("Warning: {address} looks like a floating address, and a fence would follow it to another node")
    }));
    let unknown = verdict.conditions.iter().filter(|state| state.status == "Unknown");
    lines.extend(unknown.map(|state| {
        format!("Not checked: {}: {}", state.type_.trim_end_matches("Healthy"), state.message)
    }));
    lines.extend(
        checks_off.iter().map(|off| format!("Not checked: {}: {}", off.check, off.message)),
    );
    lines.push(String::new());
    lines.extend(findings.iter().map(|finding| format!("{}: {}", finding.reason, finding.message)));
    let summary = if verdict.healthy { "Healthy" } else { "Not healthy" };
    lines.extend(verdict.error.is_none().then(|| summary.to_owned()));
    lines.iter().fold(String::new(), |mut text, line| {
        let _ = writeln!(text, "{line}");
        text
    })
}
