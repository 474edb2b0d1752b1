//! What Picket asks of the API server, by that server's own count.

use anyhow::Result;
use picket_lab::prometheus::{Series, sum};
use picket_lab::{Lab, PICKET_NAMESPACE};
use serde_json::{Value, json};

use super::figure::{Case, Target};

const WRITES: [&str; 4] = ["create", "update", "patch", "delete"];

/// Requests are counted by FlowSchema, so each kind gets one. The first that matches counts.
pub fn start_counting(lab: &Lab) -> Result<()> {
    lab.apply(&[
        flow_schema(100, "agent-writes", &WRITES, "*"),
        flow_schema(101, "agent-watches", &["watch"], "nodehealths"),
        flow_schema(102, "agent-others", &["*"], "*"),
        flow_schema(103, "fencer-lease", &["get", "update", "patch"], "leases"),
        // These are questions, and store nothing.
        flow_schema(104, "fencer-reviews", &["create"], "selfsubjectrulesreviews"),
        flow_schema(105, "fencer-writes", &WRITES, "*"),
        flow_schema(106, "fencer-others", &["*"], "*"),
    ])
}

fn flow_schema(precedence: u16, name: &str, verbs: &[&str], resource: &str) -> Value {
    let daemon = name.split('-').next().unwrap_or_default();
    let account = json!({"namespace": PICKET_NAMESPACE, "name": format!("picket-{daemon}")});
    let mut rule = json!({
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": account}],
        "resourceRules": [{
            "verbs": verbs, "apiGroups": ["*"], "resources": [resource],
            "clusterScope": true, "namespaces": ["*"],
        }],
    });
    if verbs == ["*"] {
        rule["nonResourceRules"] = json!([{"verbs": ["*"], "nonResourceURLs": ["*"]}]);
    }
    json!({
        "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
        "kind": "FlowSchema",
        "metadata": {"name": name},
        "spec": {
            "matchingPrecedence": precedence,
            "priorityLevelConfiguration": {"name": "workload-low"},
            "rules": [rule],
        },
    })
}

pub struct Counts(Vec<Series>);

impl Counts {
    pub fn now(lab: &Lab) -> Result<Self> {
        Series::parse(&lab.kubectl(&["get", "--raw", "/metrics"])?).map(Self)
    }

    fn requests(&self, schema: &str) -> f64 {
        sum(&self.0, "apiserver_flowcontrol_dispatched_requests_total", &[("flow_schema", schema)])
    }

    pub fn since(&self, earlier: &Self, nodes: usize) -> Case {
        let more = |schema| self.requests(schema) - earlier.requests(schema);
        let each = |count: f64| [count / nodes as f64];
        let of_one_health = [("resource", "nodehealths"), ("scope", "resource"), ("verb", "WATCH")];
        let watches = sum(&self.0, "apiserver_longrunning_requests", &of_one_health);
        let one = Some(Target::WorstAtMost(1.0));
        let mut case = Case::new("idle API load, in five minutes");
        case.add("open watches", "per agent", each(watches), one);
        let writes = more("agent-writes") + more("fencer-writes");
        case.add("writes by both daemons", "per node", each(writes), one);
        case.add("the agents' other requests", "per agent", each(more("agent-others")), None);
        case.add("requests for the fencer's own Lease", "in all", [more("fencer-lease")], None);
        let others = more("fencer-reviews") + more("fencer-others");
        case.add("the fencers' other requests", "in all", [others], None);
        case
    }
}
