//! Picket as a remediator, for a stand-in that keeps to NodeHealthCheck's contract.

use anyhow::{Context, Result, ensure};
use picket_api::failover::{Phase, Trigger};
use picket_lab::installation::{documents_in, shipped};
use picket_lab::{Lab, Network, Run, Storage, condition_is_true, holds_for, scenario, wait_until};
use serde_json::{Value, json};

use crate::expect::{self, DEADLINE, LONG_ENOUGH};

/// It knows Picket only by the example, and has no rights but those that are aggregated.
struct NodeHealthCheck<'a> {
    lab: &'a Lab,
    template: Value,
}

impl<'a> NodeHealthCheck<'a> {
    fn install(lab: &'a Lab) -> Result<Self> {
        let [template, check] =
            &documents_in(&shipped("deploy/examples/node-health-check.yaml"))?[..]
        else {
            anyhow::bail!("the example is not a template and a check")
        };
        let label = json!({"rbac.ext-remediation/aggregate-to-ext-remediation": "true"});
        lab.apply(&[
            template.clone(),
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRole",
                "metadata": {"name": "nhc"},
                "aggregationRule": {"clusterRoleSelectors": [{"matchLabels": label}]},
            }),
        ])?;
        lab.kubectl(&["create", "clusterrolebinding", "nhc", "--clusterrole=nhc", "--user=nhc"])?;
        let template = check["spec"]["escalatingRemediations"][0]["remediationTemplate"].clone();
        let it = Self { lab, template };
        wait_until("its rights", DEADLINE, || it.read_template().map(|_| true))?;
        Ok(it)
    }

    fn named(&self, field: &str) -> &str {
        self.template[field].as_str().unwrap_or_default()
    }

    fn kind(&self) -> &str {
        self.named("kind").trim_end_matches("Template")
    }

    fn kubectl(&self, args: &[&str], input: &str) -> Result<Vec<u8>> {
        let mut kubectl = self.lab.admin_command("kubectl")?;
        kubectl.args(["--as=nhc", "-n", self.named("namespace")]).args(args).pipe(input.as_bytes())
    }

    fn get(&self, kind: &str, name: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.kubectl(&["get", "-ojson", kind, name], "")?)?)
    }

    fn read_template(&self) -> Result<Value> {
        self.get(self.named("kind"), self.named("name"))
    }

    /// Returns `Succeeded`, once there is an answer.
    fn remediate(&self, node: &str) -> Result<Value> {
        let (name, annotations) =
            (format!("{node}-request"), json!({"remediation.medik8s.io/node-name": node}));
        let request = json!({
            "apiVersion": self.template["apiVersion"],
            "kind": self.kind(),
            "metadata": {"name": name, "annotations": annotations},
            "spec": self.read_template()?["spec"]["template"]["spec"],
        });
        self.kubectl(&["create", "-f-"], &request.to_string())?;
        picket_lab::wait_for("an answer", DEADLINE, || {
            let request = self.get(self.kind(), &name)?;
            ensure!(!condition_is_true(&request, "Processing"), "{request}");
            let conditions = request["status"]["conditions"].as_array().context("no conditions")?;
            Ok(conditions.iter().find(|it| it["type"] == "Succeeded").cloned())
        })
    }
}

#[test]
fn a_request_fails_a_node_over_and_its_deletion_proves_nothing() -> Result<()> {
    scenario(expect::tuned(), |lab| {
        let never = json!({"silence": "Never", "unwitnessed": "Never", "kubeletSilence": "Never"});
        lab.patch("failoverpolicy/default", &json!({"spec": {"triggers": never}}))?;
        expect::settle_quickly(lab)?;
        let check = NodeHealthCheck::install(lab)?;
        let writers = [lab.start_writer("db", Storage::Rbd, "n2")?];

        let answer = check.remediate("n3")?;
        assert_eq!([&answer["status"], &answer["reason"]], ["False", "NothingMovable"]);

        lab.cut("n2", &[Network::Cluster])?;
        assert_eq!(check.remediate("n2")?["status"], "True");
        assert_eq!(lab.latest_failover("n2")?.spec.trigger, Trigger::Remediation);
        expect::moved_off("n2", &writers, 1)?;

        check.kubectl(&["delete", check.kind(), "--all"], "")?;
        holds_for("the fence stands", LONG_ENOUGH, || {
            expect::only_fenced(lab, "n2")?;
            Ok(lab.latest_failover("n2")?.phase() == Phase::Quarantined)
        })?;
        lab.power_off("n2")?;
        lab.power_on("n2")?;
        expect::rejoined(lab, "n2")?;
        assert_eq!(lab.failovers()?.len(), 1);
        expect::clean_audits(&writers)
    })
}
