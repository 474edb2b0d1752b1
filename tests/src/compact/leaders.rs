//! Which node leads what, and how to choose that.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::stand_ins::ROOK;
use crate::{Lab, Network, Office, Part, Storage, wait_for, wait_until};

/// A standby of Kubernetes looks at its Lease every 2 s, and an MDS takes over within seconds.
const DEADLINE: Duration = Duration::from_secs(90);

/// A job that one of the three nodes has at a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Etcd,
    ControllerManager,
    Scheduler,
    Fencer,
    Attacher,
    ActiveMds,
    /// The first monitor in the quorum leads, so only n1 can be given this.
    Monitors,
}

impl Role {
    pub const ALL: [Self; 7] = [
        Self::Etcd,
        Self::ControllerManager,
        Self::Scheduler,
        Self::Fencer,
        Self::Attacher,
        Self::ActiveMds,
        Self::Monitors,
    ];
}

const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const SCHEDULER: &str = "kube-scheduler";

pub(crate) fn etcd_members() -> String {
    let member = |it| format!("n{it}=http://{}:2380", Network::Cluster.node_address(it));
    [1, 2, 3].map(member).join(",")
}

impl Lab {
    pub fn node_with(&self, role: Role) -> Result<String> {
        match role {
            Role::Etcd => self.etcd_leader(),
            Role::ControllerManager => self.controller_leader(CONTROLLER_MANAGER),
            Role::Scheduler => self.controller_leader(SCHEDULER),
            Role::Fencer => Ok(self.fencer_leader()?.node),
            Role::Attacher => Ok(self.holder(Office::Attacher)?.node),
            Role::ActiveMds => Ok(self.mds_in_state("up:active")?.1),
            Role::Monitors => {
                let quorum = self.ceph_json(&["quorum_status"])?;
                let rank = quorum["quorum"][0].as_u64().context("the monitors have no quorum")?;
                Ok(format!("n{}", rank + 1))
            }
        }
    }

    /// A standby that has to be placed goes to `standby`.
    pub fn give_role(&self, role: Role, node: &str, standby: &str) -> Result<()> {
        if self.node_with(role).is_ok_and(|holder| holder == node) {
            return Ok(());
        }
        match role {
            Role::Etcd => {
                let target = json!({ "targetID": self.etcd_status(node)?["header"]["member_id"] });
                self.ask_etcd(&self.etcd_leader()?, "transfer-leadership", &target)?;
            }
            Role::ControllerManager => self.elect_controller(CONTROLLER_MANAGER, node)?,
            Role::Scheduler => self.elect_controller(SCHEDULER, node)?,
            Role::Fencer => self.place_fencer(&[node, standby])?,
            Role::Attacher => self.place(Part::Provisioner(Storage::Rbd), &[node])?,
            Role::ActiveMds => self.activate_mds_on(node)?,
            Role::Monitors => ensure!(node == "n1", "only n1 can be made to lead the monitors"),
        }
        wait_until(&format!("{node} to have {role:?}"), DEADLINE, || {
            Ok(self.node_with(role)? == node)
        })
    }

    /// When the present holder of a Lease of Kubernetes' took it.
    pub fn leading_since(&self, role: Role) -> Result<SystemTime> {
        let program = if role == Role::Scheduler { SCHEDULER } else { CONTROLLER_MANAGER };
        let lease: Lease = self.get_as(&format!("-n kube-system lease/{program}"))?;
        Ok(lease.spec.and_then(|spec| spec.acquire_time).context("nobody has taken it")?.0.into())
    }

    /// When the monitors ended their first election after this time, by the leader's log.
    pub fn monitors_elected_after(&self, time: SystemTime) -> Result<SystemTime> {
        // `ceph log last` keeps too few lines for a slow failover.
        let leader = self.ceph_json(&["quorum_status"])?["quorum_leader_name"].take();
        let leader = format!("deployment/rook-ceph-mon-{}", leader.as_str().unwrap_or_default());
        let log = self.kubectl(&["-n", ROOK, "logs", "--timestamps", &leader])?;
        let lines = log.lines().filter(|line| line.contains("is new leader"));
        let times = lines.filter_map(|line| line.split(' ').next()?.parse::<Timestamp>().ok());
        times.map(SystemTime::from).filter(|it| *it > time).min().context("there was no election")
    }

    fn ask_etcd(&self, node: &str, verb: &str, request: &Value) -> Result<Value> {
        let url = format!("http://127.0.0.1:2379/v3/maintenance/{verb}");
        let curl = ["curl", "-sS", "--fail", "--max-time", "9", "-d", &request.to_string(), &url];
        Ok(serde_json::from_str(&self.on(node, &curl)?)?)
    }

    fn etcd_status(&self, node: &str) -> Result<Value> {
        self.ask_etcd(node, "status", &json!({}))
    }

    fn etcd_leader(&self) -> Result<String> {
        let leads = |node: &String| {
            self.etcd_status(node).is_ok_and(|it| it["leader"] == it["header"]["member_id"])
        };
        self.nodes().into_iter().find(leads).context("etcd has no leader")
    }

    /// The holder is the host's name and an id of the process.
    fn controller_leader(&self, program: &str) -> Result<String> {
        let lease = self.get(&format!("-n kube-system lease/{program}"))?;
        let holder = lease["spec"]["holderIdentity"].as_str().and_then(|it| it.split_once('_'));
        Ok(holder.with_context(|| format!("nobody leads as {program}"))?.0.to_owned())
    }

    /// The others are frozen while the Lease is free. Then they are ended, and start again as standbys.
    fn elect_controller(&self, program: &str, node: &str) -> Result<()> {
        let signal_others = |signal| {
            self.nodes().iter().filter(|it| *it != node).try_for_each(|other| {
                let script = r#"kill -s "$0" "$(pidof -s "$1")""#;
                self.on(other, &["sh", "-c", script, signal, program]).map(drop)
            })
        };
        signal_others("STOP")?;
        self.kubectl(&["-n", "kube-system", "delete", "lease", program])?;
        wait_until(&format!("{node} to lead as {program}"), DEADLINE, || {
            Ok(self.controller_leader(program)? == node)
        })?;
        signal_others("KILL")
    }

    /// The MDS's name, and its node.
    fn mds_in_state(&self, state: &str) -> Result<(String, String)> {
        let filesystem = self.ceph_json(&["fs", "get", "myfs"])?;
        let mut daemons = filesystem["mdsmap"]["info"].as_object().into_iter().flatten();
        let name =
            daemons.find(|(_, it)| it["state"] == state).and_then(|it| it.1["name"].as_str());
        let name = name.with_context(|| format!("no MDS is {state}"))?;
        let pods = self.list(&format!("-n {ROOK} pods -l mds={name}"))?;
        let node = pods.first().and_then(|pod| pod["spec"]["nodeName"].as_str());
        Ok((name.to_owned(), node.with_context(|| format!("{name} has no node"))?.to_owned()))
    }

    pub(crate) fn wait_for_standby_mds(&self) -> Result<(String, String)> {
        wait_for("a standby MDS", DEADLINE, || self.mds_in_state("up:standby-replay").map(Some))
    }

    /// Restarts the standby MDS on this node, unless it is there.
    pub fn bring_standby_mds_to(&self, node: &str) -> Result<()> {
        let (standby, found) = self.wait_for_standby_mds()?;
        if found == node {
            return Ok(());
        }
        self.scheduling_only_on(node, || {
            self.kubectl(&["-n", ROOK, "delete", "pods", "-l", &format!("mds={standby}")])?;
            wait_until(&format!("a standby MDS on {node}"), DEADLINE, || {
                let pods = self.list(&format!("-n {ROOK} pods -l mds={standby}"))?;
                let runs = pods.iter().all(|pod| pod["status"]["phase"] == "Running");
                Ok(runs && self.mds_in_state("up:standby-replay")?.1 == node)
            })
        })
    }

    fn activate_mds_on(&self, node: &str) -> Result<()> {
        self.bring_standby_mds_to(node)?;
        self.ceph(&["mds", "fail", "myfs:0"])?;
        self.wait_for_standby_mds().map(drop)
    }
}
