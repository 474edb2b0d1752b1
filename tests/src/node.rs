//! A node's power, and the processes of its pods.

use std::fs;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::installation::shipped;
use crate::network::{API_ADDRESS, API_SERVICE, POD_NETWORK, SERVICE_NETWORK, pod_network};
use crate::{Lab, cgroups, compact, condition_is_true, wait_until};

/// A kubelet reports within seconds, and the controller manager looks every five.
const READY_DEADLINE: Duration = Duration::from_secs(120);
/// In a machine's folder, if its Node has another name than it has.
const NODE_NAME: &str = "node-name";

impl Lab {
    /// n1, n2, ...
    pub fn nodes(&self) -> Vec<String> {
        self.options.node_names()
    }

    /// Cuts a node's power: nothing on it gets to say goodbye. Its disk is kept.
    pub fn power_off(&self, node: &str) -> Result<()> {
        self.options.number(node)?;
        let machine = self.machine(node);
        ensure!(machine.is_on(), "{node} is already off");
        self.unplug(node)?;
        machine.stop()
    }

    /// Boots a node, and returns when its kubelet has reported the new boot as Ready.
    pub fn power_on(&self, node: &str) -> Result<()> {
        self.options.number(node)?;
        let machine = self.machine(node);
        ensure!(!machine.is_on(), "{node} is already on");
        // A node that died by itself has left its links and cgroups.
        self.unplug(node)?;
        machine.stop()?;
        self.start_node(node)?;
        self.wait_until_ready(node)
    }

    /// Waits for a node to reboot itself, which only ends its processes, and then boots it again.
    pub fn follow_reboot(&self, node: &str, deadline: Duration) -> Result<()> {
        self.options.number(node)?;
        wait_until(&format!("{node} to reboot"), deadline, || Ok(!self.machine(node).is_on()))?;
        // The kernel is removing the same links.
        wait_until("its links to go", READY_DEADLINE, || self.unplug(node).map(|()| true))?;
        self.power_on(node)
    }

    /// Boots another machine under the name of one that is off: it has an empty disk, its own
    /// system UUID, and in every boot this address on the storage network.
    pub fn replace_machine(&self, node: &str, storage_address: Ipv4Addr) -> Result<()> {
        self.options.number(node)?;
        let machine = self.machine(node);
        ensure!(!machine.is_on(), "{node} is still on");
        fs::remove_dir_all(machine.folder.join("var/lib"))?;
        fs::remove_file(machine.folder.join("system-uuid"))?;
        fs::write(machine.folder.join("storage-address"), storage_address.to_string())?;
        self.power_on(node)
    }

    /// Deletes a node's Node, and boots a new machine in its place that registers as `name`. To the
    /// lab, and in its label `kubernetes.io/hostname`, it is still `node`.
    pub fn rename_node(&self, node: &str, name: &str) -> Result<()> {
        self.retire_node(node, name)?;
        self.replace_machine(node, self.storage_address(node)?)
    }

    /// As [`Lab::rename_node`], on the same machine: only its disk is wiped.
    pub fn reinstall_node(&self, node: &str, name: &str) -> Result<()> {
        self.retire_node(node, name)?;
        fs::remove_dir_all(self.machine(node).folder.join("var/lib"))?;
        self.power_on(node)
    }

    /// From its next boot, `twin` has the system UUID of `original`, as a cloned VM does.
    pub fn copy_system_uuid(&self, original: &str, twin: &str) -> Result<()> {
        let [from, to] = [original, twin].map(|it| self.machine(it).folder.join("system-uuid"));
        fs::copy(from, to).map(drop).with_context(|| format!("cannot clone {original} as {twin}"))
    }

    /// Powers a node off and deletes its Node. In its next boot it registers as `name`.
    fn retire_node(&self, node: &str, name: &str) -> Result<()> {
        self.power_off(node)?;
        self.kubectl(&["delete", "node", &self.node_name(node)])?;
        fs::write(self.machine(node).folder.join(NODE_NAME), name)?;
        // The API server reads its tokens only once, so the kubelet gets its identity by impersonation.
        let credentials = self.folder.join("credentials");
        let mut config: Value =
            serde_json::from_slice(&fs::read(credentials.join("admin.kubeconfig"))?)?;
        let user = &mut config["users"][0]["user"];
        user["as"] = json!(format!("system:node:{name}"));
        user["as-groups"] = json!(["system:nodes"]);
        fs::write(credentials.join(format!("{node}.kubeconfig")), config.to_string())?;
        Ok(())
    }

    /// What Kubernetes calls the node.
    pub fn node_name(&self, node: &str) -> String {
        let renamed = fs::read_to_string(self.machine(node).folder.join(NODE_NAME));
        renamed.unwrap_or_else(|_| node.to_owned())
    }

    /// The id of the node's present boot, as its kernel would give it.
    pub fn boot_id(&self, node: &str) -> Result<String> {
        let id = self.on(node, &["cat", "/proc/sys/kernel/random/boot_id"])?;
        Ok(id.trim().to_owned())
    }

    /// Sends a signal, such as `KILL` or `STOP`, to the main process of each container of a pod.
    pub fn signal_pod(&self, namespace: &str, pod: &str, signal: &str) -> Result<()> {
        self.signal_container(namespace, pod, "", signal)
    }

    /// The same for those of its containers whose name begins so.
    pub fn signal_container(
        &self,
        namespace: &str,
        pod: &str,
        name: &str,
        signal: &str,
    ) -> Result<()> {
        let found = self.get(&format!("-n {namespace} pod/{pod}"))?;
        let not_running = || format!("{pod} is not running");
        let (node, containers) = (found["spec"]["nodeName"].as_str())
            .zip(found["status"]["containerStatuses"].as_array())
            .with_context(not_running)?;
        let is_meant =
            |it: &&serde_json::Value| it["name"].as_str().is_some_and(|it| it.starts_with(name));
        for container in containers.iter().filter(is_meant) {
            let id = container["containerID"].as_str().with_context(not_running)?;
            let id = id.trim_start_matches("containerd://");
            let kill = ["ctr", "-n", "k8s.io", "tasks", "kill", "--signal", signal, id];
            self.on(node, &kill)?;
        }
        Ok(())
    }

    /// In the folder that the kubelets' `--config-dir` names.
    pub(crate) fn write_kubelet_tuning(&self) -> Result<()> {
        let folder = self.folder.join("kubelet.conf.d");
        fs::create_dir(&folder)?;
        if self.options.tuned {
            fs::copy(shipped("deploy/examples/tuned/kubelet.yaml"), folder.join("tuned.conf"))?;
        }
        Ok(())
    }

    pub(crate) fn start_node(&self, node: &str) -> Result<()> {
        let machine = self.machine(node);
        cgroups::create(&machine.folder, node)?;
        let settings = [
            ("API_ADDRESS", API_ADDRESS.to_string()),
            ("API_SERVICE", API_SERVICE.to_string()),
            ("COMPACT", self.options.compact.to_string()),
            ("ETCD_MEMBERS", compact::etcd_members()),
            (
                "LEASE_SECONDS",
                self.options.lease_seconds.map(|it| it.to_string()).unwrap_or_default(),
            ),
            ("NODE_ADDRESS", self.cluster_address(node)?.to_string()),
            ("NODE_PODS", pod_network(self.options.number(node)?)),
            ("POD_NETWORK", POD_NETWORK.to_owned()),
            ("SERVICE_NETWORK", SERVICE_NETWORK.to_owned()),
        ];
        let unbooted = machine.start("node", &settings)?;
        self.plug_in_node(node)?;
        unbooted.boot()
    }

    pub(crate) fn wait_until_ready(&self, node: &str) -> Result<()> {
        self.machine(node).wait_until_booted()?;
        let boot_id = self.boot_id(node)?;
        wait_until(&format!("{node} to be Ready"), READY_DEADLINE, || {
            Ok(takes_pods(&self.get(&format!("node/{}", self.node_name(node)))?, &boot_id))
        })?;
        if self.options.compact {
            self.announce_pod_network_address(node)?;
        }
        Ok(())
    }

    /// A kubelet that finds no Node at its first try makes its Lease a whole period later.
    pub(crate) fn wait_for_lease(&self, node: &str) -> Result<()> {
        wait_until(&format!("{node} to have a Lease"), READY_DEADLINE, || {
            let leases = self.list("-n kube-node-lease leases")?;
            Ok(leases.iter().any(|it| it["metadata"]["name"] == *self.node_name(node)))
        })
    }
}

/// Whether Kubernetes has nothing against this boot of the node. Others' taints do not count.
fn takes_pods(node: &Value, boot_id: &str) -> bool {
    let unhealthy = ["not-ready", "unreachable"].map(|it| format!("node.kubernetes.io/{it}"));
    let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
    node["status"]["nodeInfo"]["bootID"] == boot_id
        && condition_is_true(node, "Ready")
        && !taints.any(|taint| unhealthy.iter().any(|key| taint["key"] == *key))
}
