//! Sums the checks up as conditions, a list of findings and features. No I/O, and no clock.

use std::collections::{BTreeMap, BTreeSet};

use picket_api::checks::{
    Area, CheckOff, Checks, Counts, Elements, Features, Instance, KnownNames, MAX_PROBLEMS,
};
use picket_api::node_health::{BackendOrders, BackendReport};
use serde::Serialize;
use strum::VariantArray;

use crate::finding::{Finding, Reason, check_off, printable};
use crate::monitors::Passage;
use crate::{mounts, network};

/// The latest word of each observer. `None` until it has spoken.
#[derive(Default)]
pub struct Health {
    pub has_node_address: bool,
    pub network: Option<Result<network::Outcome, String>>,
    pub mounts: Option<Result<mounts::Outcome, String>>,
    pub api_server_error: Option<String>,
    /// By backend and monitor.
    pub passages: BTreeMap<(String, String), Passage>,
    /// The same for what shows that a monitor is behind a balancer.
    pub balancers: BTreeMap<(String, String), Option<String>>,
    /// By backend: why no OSD answered the last try, and whether none answered the one before.
    pub osd_failures: BTreeMap<String, (String, bool)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assessment {
    pub conditions: Vec<State>,
    pub checks: Checks,
    pub features: Features,
}

/// A condition, less its times.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct State {
    #[serde(rename = "type")]
    pub type_: &'static str,
    pub status: &'static str,
    pub reason: &'static str,
    pub message: String,
}

fn state(
    area: Area,
    healthy: Option<bool>,
    reason: &'static str,
    message: impl Into<String>,
) -> State {
    let status = healthy.map_or("Unknown", |healthy| if healthy { "True" } else { "False" });
    State { type_: area.condition(), status, reason, message: message.into() }
}

impl Health {
    pub fn assess(
        &self,
        orders: &[BackendOrders],
        backends: &[BackendReport],
        names: &KnownNames,
    ) -> Assessment {
        let findings = self.findings(orders, backends, names);
        let monitors = || backends.iter().flat_map(|backend| &backend.monitors);
        let counts = Counts {
            links: self.links().iter().map(|(_, link)| link.index).collect::<BTreeSet<_>>().len(),
            monitors: orders.iter().map(|backend| backend.monitors.len()).sum(),
            unreachable_monitors: monitors().filter(|monitor| !monitor.reachable).count(),
            volumes: self.volumes().len(),
            sick_volumes: self
                .volumes()
                .iter()
                .filter(|volume| volume.healthy == Some(false))
                .count(),
            findings: findings.len(),
        };
        let condition = |area: &Area| {
            let found: Vec<_> = findings.iter().filter(|finding| finding.area == *area).collect();
            match area {
                Area::Mounts => self.mounts_state(&found, &counts),
                _ => self.network_state(*area, &found, &counts, monitors().count()),
            }
        };
        let conditions: Vec<_> = Area::VARIANTS.iter().map(condition).collect();
        let findings = findings.into_iter().take(MAX_PROBLEMS).map(Into::into).collect();
        let features = self.features(&conditions, backends);
        Assessment {
            conditions,
            checks: Checks { counts, findings, checks_off: self.checks_off(orders, backends) },
            features,
        }
    }

    pub fn links(&self) -> &[(Area, network::link::Link)] {
        self.network.iter().flatten().next().map_or(&[], |outcome| &outcome.links)
    }

    pub fn volumes(&self) -> &[mounts::VolumeHealth] {
        self.mounts.iter().flatten().next().map_or(&[], |outcome| &outcome.volumes)
    }

    /// All of them, causes first.
    pub fn findings(
        &self,
        orders: &[BackendOrders],
        backends: &[BackendReport],
        names: &KnownNames,
    ) -> Vec<Finding> {
        let of_network = self.network.iter().flatten().flat_map(|outcome| &outcome.findings);
        let of_mounts = self.mounts.iter().flatten().flat_map(|outcome| &outcome.findings);
        let mut findings: Vec<_> =
            of_network.chain(of_mounts).cloned().map(|finding| named(finding, names)).collect();
        for (ordered, backend) in orders.iter().zip(backends) {
            findings.extend(self.monitor_findings(ordered, backend));
        }
        if let Some(error) = &self.api_server_error {
            let message = format!(
                "the API server cannot be reached ({error}); check the node's route to it, and the control plane"
            );
            findings.push(Finding::new(
                Area::Network,
                Reason::ApiServerUnreachable,
                "api-server",
                message,
            ));
        }
        findings.sort();
        findings
    }

    fn passage(&self, backend: &str, monitor: &str) -> Option<Passage> {
        self.passages.get(&(backend.to_owned(), monitor.to_owned())).copied()
    }

    fn monitor_findings(&self, ordered: &BackendOrders, backend: &BackendReport) -> Vec<Finding> {
        let found = |reason, subject: &str, message: String| {
            Finding::new(Area::StoragePath, reason, subject, message)
        };
        let errors: Vec<_> = backend
            .monitors
            .iter()
            .filter_map(|monitor| Some((&monitor.name, monitor.error.as_ref()?)))
            .collect();
        if let Some((monitor, error)) =
            errors.first().filter(|_| errors.len() == ordered.monitors.len())
        {
            let message = format!(
                "no monitor of {} can be reached ({monitor}: {error}); check this node's storage network, firewalls, and Ceph itself",
                backend.name
            );
            return vec![found(Reason::AllMonitorsUnreachable, &backend.name, message)];
        }
        let unreachable = errors.iter().map(|(monitor, error)| {
            found(Reason::MonitorUnreachable, monitor, format!("monitor {monitor} cannot be reached ({error}); check it with `ceph -s`, and the path to it"))
        });
        let black_holes = backend.monitors.iter().filter(|monitor| monitor.reachable).filter_map(|monitor| {
            let Passage::BlackHole(size) = self.passage(&backend.name, &monitor.name)? else { return None };
            let message = format!("small packets reach monitor {}, but those with {size} bytes of data are lost; give every switch and link on the way the same MTU", monitor.name);
            Some(found(Reason::MtuBlackHole, &monitor.name, message))
        });
        let balanced = backend.monitors.iter().filter_map(|monitor| {
            let sign = self.balancers.get(&(backend.name.clone(), monitor.name.clone()))?.as_ref()?;
            let message = format!("monitor {} is behind a balancer or a proxy, through which no Ceph client can connect ({sign}); use the addresses in `ceph mon dump`", monitor.name);
            Some(found(Reason::MonitorBehindBalancer, &monitor.name, message))
        });
        let no_osd = self.osd_failures.get(&backend.name).filter(|(_, is_repeated)| *is_repeated);
        let no_osd = no_osd.map(|(error, _)| {
            let message = format!("the monitors of {} answer, but none of the OSDs that were tried does ({error}), so its volumes would hang; check the node's routes to Ceph's public network, and firewalls on the ports from 6800 on", backend.name);
            found(Reason::AllOsdsUnreachable, &backend.name, message)
        });
        unreachable.chain(black_holes).chain(balanced).chain(no_osd).collect()
    }

    fn network_state(
        &self,
        area: Area,
        found: &[&Finding],
        counts: &Counts,
        monitors_asked: usize,
    ) -> State {
        if let Some(first) = found.first() {
            return state(area, Some(false), first.reason.into(), summary(first, found.len()));
        }
        match (&self.network, area) {
            (_, Area::Network) if !self.has_node_address => state(
                area,
                None,
                "NoNodeAddress",
                "the node's address is not known; give --node-address",
            ),
            (_, Area::StoragePath) if counts.monitors == 0 => state(
                area,
                None,
                "NoMonitors",
                "no monitor is known; a CephBackend, or --monitor, names them",
            ),
            (Some(Err(error)), _) => state(area, None, "CheckFailed", error),
            (Some(Ok(outcome)), Area::Network) if outcome.is_confirmed => {
                state(area, Some(true), "Healthy", "the links under the node's address are sound")
            }
            (Some(Ok(outcome)), _) if outcome.is_confirmed && monitors_asked == counts.monitors => {
                state(area, Some(true), "Healthy", "every monitor answers, over sound links")
            }
            _ => state(area, None, "NotChecked", "the first check is under way"),
        }
    }

    /// One sick volume says something about that volume. Most of them say something about the node.
    fn mounts_state(&self, found: &[&Finding], counts: &Counts) -> State {
        let (area, Counts { volumes, sick_volumes: sick, .. }) = (Area::Mounts, counts);
        match (&self.mounts, found.first()) {
            (Some(Err(error)), _) => state(area, None, "CheckFailed", error),
            _ if let Some(unseen) = found.iter().find(|it| it.reason == Reason::VolumesNotSeen) => {
                state(area, None, unseen.reason.into(), &unseen.message)
            }
            (Some(Ok(outcome)), first) if outcome.is_probed => {
                let Some(first) = first else {
                    return state(area, Some(true), "Healthy", "no CSI volume is sick");
                };
                let message = format!(
                    "{sick} of {volumes} volumes are sick: {}",
                    summary(first, found.len())
                );
                let unprobed =
                    found.iter().filter(|finding| finding.reason == Reason::ProbeFailed).count();
                if *sick > 1 && 2 * sick > *volumes {
                    state(area, Some(false), "MostVolumesSick", message)
                } else if 2 * unprobed > *volumes {
                    state(area, None, "ProbeFailed", message)
                } else {
                    state(
                        area,
                        Some(true),
                        if *sick > 0 { "SomeVolumesSick" } else { first.reason.into() },
                        message,
                    )
                }
            }
            _ => state(area, None, "NotChecked", "the first check is under way"),
        }
    }

    fn checks_off(&self, orders: &[BackendOrders], backends: &[BackendReport]) -> Vec<CheckOff> {
        let mut off: Vec<_> =
            self.mounts.iter().flatten().flat_map(|outcome| outcome.checks_off.clone()).collect();
        let monitors = backends
            .iter()
            .flat_map(|backend| backend.monitors.iter().map(move |monitor| (backend, monitor)));
        let mut untested = monitors.filter(|(backend, monitor)| {
            monitor.reachable
                && self.passage(&backend.name, &monitor.name) == Some(Passage::Untested)
        });
        if let Some((_, monitor)) = untested.next() {
            off.push(check_off(
                "MtuProbe",
                format!(
                    "the MTU on the way to {} is not tested, because that needs its msgr2 port",
                    monitor.name
                ),
            ));
        }
        if let Some(backend) = orders.iter().find(|it| it.osds.is_empty()) {
            off.push(check_off(
                "OsdProbe",
                format!(
                    "the way to the OSDs of {} is not tested; that needs a monitorSecret that may run `osd dump`, or --osd",
                    backend.name
                ),
            ));
        }
        off
    }

    fn features(&self, conditions: &[State], backends: &[BackendReport]) -> Features {
        let instance = |attributes: &[(&str, String)]| Instance {
            attributes: attributes
                .iter()
                .map(|(key, value)| ((*key).to_owned(), value.clone()))
                .collect(),
        };
        let health = Area::VARIANTS
            .iter()
            .zip(conditions)
            .map(|(area, state)| (feature_name(*area).to_owned(), state.status.to_lowercase()));
        let links = self.links().iter().map(|(area, link)| {
            instance(&[
                ("name", link.name.clone()),
                ("path", if *area == Area::Network { "node" } else { "storage" }.to_owned()),
                (
                    "kind",
                    if link.kind.is_empty() { "device".to_owned() } else { link.kind.clone() },
                ),
                ("up", link.is_up().to_string()),
                ("mtu", link.mtu.to_string()),
                ("vlan", link.vlan_id.map(|id| id.to_string()).unwrap_or_default()),
            ])
        });
        let backends = backends.iter().map(|backend| {
            let addresses: Vec<_> = backend.addresses.iter().map(ToString::to_string).collect();
            let reachable = backend.monitors.iter().filter(|monitor| monitor.reachable).count();
            instance(&[
                ("name", backend.name.clone()),
                ("addresses", addresses.join(",")),
                ("reachable-monitors", reachable.to_string()),
            ])
        });
        Features {
            attributes: [(HEALTH_FEATURE.to_owned(), Elements { elements: health.collect() })]
                .into(),
            instances: [
                ("picket.link".to_owned(), Elements { elements: links.collect() }),
                ("picket.backend".to_owned(), Elements { elements: backends.collect() }),
            ]
            .into(),
        }
    }
}

/// The feature whose attributes become labels too.
pub const HEALTH_FEATURE: &str = "picket.health";

fn feature_name(area: Area) -> &'static str {
    match area {
        Area::Network => "network-healthy",
        Area::StoragePath => "storage-path-healthy",
        Area::Mounts => "mounts-healthy",
    }
}

fn summary(first: &Finding, total: usize) -> String {
    match total - 1 {
        0 => first.message.clone(),
        more => format!("{} (and {more} more)", first.message),
    }
}

/// Adds the names of the volume's claim and pods, where they are known.
fn named(mut finding: Finding, names: &KnownNames) -> Finding {
    let Some(volume) = &mut finding.volume else { return finding };
    volume.claim =
        volume.persistent_volume.as_ref().and_then(|name| names.claims.get(name)).cloned();
    for pod in &mut volume.pods {
        let known = names.pods.get(&pod.uid).cloned();
        (pod.namespace, pod.name) = known.map(|known| (known.namespace, known.name)).unzip();
    }
    let claim =
        volume.claim.iter().map(|claim| format!("claim {}/{}", claim.namespace, claim.name));
    let pods =
        volume.pods.iter().take(3).map(|pod| match pod.namespace.as_ref().zip(pod.name.as_ref()) {
            Some((namespace, name)) => format!("pod {namespace}/{name}"),
            None => format!("pod {}", pod.uid),
        });
    let users: Vec<_> = claim.chain(pods).collect();
    if !users.is_empty() {
        let own = format!("volume {}", finding.subject);
        finding.message = printable(
            &finding.message.replacen(&own, &format!("{own} ({})", users.join(", ")), 1),
            1024,
        );
    }
    finding
}
