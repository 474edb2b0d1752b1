//! The faults of a soak, and how each is caused and undone.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use picket_lab::{
    ApiServer, Lab, Leader, Load, Network, Office, PICKET_NAMESPACE, Storage, holds_for, wait_for,
};

/// Outlasts the 137 s Lease of a sidecar that has gone.
const ELECTION: Duration = Duration::from_secs(200);

/// Trouble for which no node may be fenced. `silence` is 10 s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Nuisance {
    Blip,
    PacketLoss,
    StorageCut,
    AgentKilled,
    AgentFrozen,
    KubeletFrozen,
    FencerFrozen,
    ApiServerFrozen,
    CsiAddonsRestarted,
    CoresSaturated,
}

/// Trouble for which the node has to be fenced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    PowerCut,
    Partition,
    /// The node still reaches Ceph, and its pods write on.
    Zombie,
}

impl Nuisance {
    pub const ALL: [Self; 10] = [
        Self::Blip,
        Self::PacketLoss,
        Self::StorageCut,
        Self::AgentKilled,
        Self::AgentFrozen,
        Self::KubeletFrozen,
        Self::FencerFrozen,
        Self::ApiServerFrozen,
        Self::CsiAddonsRestarted,
        Self::CoresSaturated,
    ];

    /// Those of the machinery, which also strike in the middle of a failover.
    pub const OF_MACHINERY: [Self; 3] =
        [Self::FencerFrozen, Self::ApiServerFrozen, Self::CsiAddonsRestarted];

    /// Returns when it is over.
    pub fn play(self, lab: &Lab, node: &str, chance: &mut Rng) -> Result<()> {
        let seconds = if self == Self::Blip { chance.u64(1..=5) } else { chance.u64(5..=20) };
        let last = || holds_for("the fault lasts", Duration::from_secs(seconds), || Ok(true));
        let freeze = |signal: &dyn Fn(&str) -> Result<()>| {
            signal("STOP")?;
            last()?;
            signal("CONT")
        };
        match self {
            Self::Blip | Self::StorageCut => {
                let networks =
                    if self == Self::Blip { &Network::BOTH[..] } else { &[Network::Storage] };
                lab.cut(node, networks)?;
                last()?;
                lab.heal(node)
            }
            Self::PacketLoss => {
                lab.lose_packets(node, 30)?;
                last()?;
                lab.stop_dropping(node).map(drop)
            }
            Self::AgentKilled => kill(lab, PICKET_NAMESPACE, &lab.picket_pod("agent", node)?),
            Self::AgentFrozen => {
                freeze(&|signal| signal_program(lab, node, "picket-agent", signal))
            }
            Self::KubeletFrozen => freeze(&|signal| lab.signal_kubelet(node, signal)),
            Self::FencerFrozen => {
                let node = fencer_leader(lab)?.node;
                freeze(&|signal| signal_program(lab, &node, "picket-fencer", signal))
            }
            Self::ApiServerFrozen if lab.is_compact() => {
                freeze(&|signal| signal_program(lab, super::SPARED, "kube-apiserver", signal))
            }
            Self::ApiServerFrozen => {
                freeze(&|signal| lab.signal_api_server(ApiServer::First, signal))
            }
            Self::CsiAddonsRestarted => {
                let office =
                    if chance.bool() { Office::Controller } else { Office::Sidecar(Storage::Rbd) };
                // In a failover, Picket may just have freed the Lease, or deleted the pod.
                let pod = wait_for("a holder", ELECTION, || lab.holder(office).map(Some))?.pod;
                // With a key, the pod stays on a lost node, where nothing ends it.
                let delete = [
                    "-n",
                    "rook-ceph",
                    "delete",
                    "pod",
                    &pod,
                    "--ignore-not-found",
                    "--wait=false",
                ];
                wait_for("the pod's deletion", ELECTION, || lab.kubectl(&delete).map(Some))
                    .map(drop)
            }
            Self::CoresSaturated => Load::start().and_then(|_load| last()),
        }
    }
}

/// Outside a failover Picket frees no Lease, so a deleted attacher's has to run out.
pub fn wait_for_attacher(lab: &Lab) -> Result<()> {
    wait_for("an attacher to lead", ELECTION, || lab.holder(Office::Attacher).map(Some)).map(drop)
}

/// After a frozen API server, there is none for a moment.
pub fn fencer_leader(lab: &Lab) -> Result<Leader> {
    wait_for("a fencer to lead", ELECTION, || lab.fencer_leader().map(Some))
}

/// The pod is replaced too, or the kubelet would wait longer before each restart.
fn kill(lab: &Lab, namespace: &str, pod: &str) -> Result<()> {
    lab.signal_pod(namespace, pod, "KILL")?;
    lab.kubectl(&["-n", namespace, "delete", "pod", pod]).map(drop)
}

fn signal_program(lab: &Lab, node: &str, program: &str, signal: &str) -> Result<()> {
    lab.on(node, &["sh", "-c", r#"kill -s "$0" "$1""#, signal, &lab.pid_of(node, program)?])
        .map(drop)
}

impl Loss {
    pub const ALL: [Self; 3] = [Self::PowerCut, Self::Partition, Self::Zombie];

    pub fn cause(self, lab: &Lab, node: &str) -> Result<()> {
        match self {
            Self::PowerCut => lab.power_off(node),
            Self::Partition => lab.cut(node, &Network::BOTH),
            Self::Zombie => lab.cut(node, &[Network::Cluster]),
        }
    }

    /// A node that was only cut off keeps dead mounts, and is rebooted as the runbook says.
    pub fn undo(self, lab: &Lab, node: &str) -> Result<()> {
        if self != Self::PowerCut {
            lab.heal(node)?;
            holds_for("the node is back with its old clients", Duration::from_secs(5), || {
                Ok(true)
            })?;
            lab.power_off(node)?;
        }
        lab.power_on(node)
    }
}
