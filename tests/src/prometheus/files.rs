//! The scrape config, the alert rules and the dashboard, and the tests of them that need no lab.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::items;
use crate::installation::{self, documents, documents_in, shipped};

pub(super) const RULES: &str = "deploy/helm/picket/files/alerts.yaml";
pub(super) const RBAC: &str = "deploy/monitoring/rbac.yaml";

fn read(file: &str) -> Result<Value> {
    documents_in(&shipped(file))?.pop().with_context(|| format!("{file} is empty"))
}

pub fn scrape_config() -> Result<Value> {
    read("deploy/monitoring/prometheus.yaml")
}

pub fn dashboard() -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(shipped("deploy/helm/picket/files/dashboard.json"))?)?)
}

pub fn rules() -> Result<Vec<Value>> {
    Ok(rules_of(&read(RULES)?))
}

fn rules_of(file: &Value) -> Vec<Value> {
    items(&file["groups"]).flat_map(|group| items(&group["rules"])).cloned().collect()
}

/// The names of Picket's metrics that the rules read.
pub fn metrics_in_rules() -> Result<BTreeSet<String>> {
    let text = serde_json::to_string(&rules()?)?;
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    Ok(words.filter(|word| word.starts_with("picket_")).map(str::to_owned).collect())
}

/// The chart's object of this kind, when its value `monitoring` is this.
pub(super) fn render(kind: &str, monitoring: &Value) -> Result<Option<Value>> {
    let chart = installation::render(&json!({"monitoring": monitoring}).to_string())?;
    Ok(documents(&chart)?.into_iter().find(|object| object["kind"] == kind))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Run, tool};

    const RULE_TESTS: &str = "deploy/monitoring/alerts.test.yaml";

    fn name(rule: &Value) -> &str {
        rule["alert"].as_str().unwrap()
    }

    #[test]
    fn promtool_accepts_the_rules_and_passes_their_tests() -> Result<()> {
        tool::command("promtool")
            .args(["check", "rules", "--lint-fatal"])
            .arg(shipped(RULES))
            .run()?;
        // It explains a failure on standard error.
        tool::command("promtool").args(["test", "rules"]).arg(shipped(RULE_TESTS)).run().map(drop)
    }

    #[test]
    fn one_test_has_each_alert_both_firing_and_not() -> Result<()> {
        let file = read(RULE_TESTS)?;
        for rule in rules()? {
            let label = format!(r#"alertname="{}""#, name(&rule));
            let fires = |moment: &Value| {
                items(&moment["exp_samples"])
                    .any(|it| it["labels"].as_str().unwrap().contains(&label))
            };
            let has_both = |test: &Value| {
                let moments = || items(&test["promql_expr_test"]);
                moments().any(fires) && !moments().all(fires)
            };
            assert!(items(&file["tests"]).any(has_both), "no test has {label} firing and not");
        }
        Ok(())
    }

    #[test]
    fn the_manual_has_a_runbook_for_each_alert_and_for_no_other() -> Result<()> {
        let manual = fs::read_to_string(shipped("docs/monitoring.md"))?;
        let mut sections = manual.split("\n### ").filter(|it| it.starts_with("Picket"));
        for rule in rules()? {
            let (name, severity) = (name(&rule), rule["labels"]["severity"].as_str().unwrap());
            let link = format!("docs/monitoring.md#{}", name.to_lowercase());
            assert_eq!(rule["annotations"]["runbook_url"], link);
            let wait = rule["for"].as_str().map_or("at once".into(), |it| format!("after {it}"));
            let opening = format!("{name}\n\n`{severity}`, {wait}.");
            let section = sections.next().unwrap_or_default();
            assert!(section.starts_with(&opening), "expected {opening:?}, and found {section:?}");
        }
        assert_eq!(sections.next(), None);
        Ok(())
    }

    #[test]
    fn the_chart_ships_the_same_rules_with_links_to_the_users_manual() -> Result<()> {
        let values =
            json!({"enabled": true, "docsUrl": "https://git.example/docs/", "labels": {"a": "b"}});
        let object = render("PrometheusRule", &json!({"prometheusRule": values}))?.unwrap();
        assert_eq!(object["metadata"]["labels"]["a"], "b");
        let mut expected = rules()?;
        for link in expected.iter_mut().map(|rule| &mut rule["annotations"]["runbook_url"]) {
            *link = format!("https://git.example/{}", link.as_str().unwrap()).into();
        }
        assert_eq!(rules_of(&object["spec"]), expected);
        Ok(())
    }

    #[test]
    fn the_chart_ships_the_same_dashboard() -> Result<()> {
        let object = render("ConfigMap", &json!({"dashboard": {"enabled": true}}))?.unwrap();
        assert_eq!(object["metadata"]["labels"]["grafana_dashboard"], "1");
        let text = object["data"]["picket.json"].as_str().unwrap();
        assert_eq!(serde_json::from_str::<Value>(text)?, dashboard()?);
        Ok(())
    }

    #[test]
    fn without_its_values_the_chart_needs_no_operator() -> Result<()> {
        for values in [Value::Null, json!({"podMonitor": null, "prometheusRule": null})] {
            assert_eq!(render("PodMonitor", &values)?, None);
            assert_eq!(render("PrometheusRule", &values)?, None);
        }
        Ok(())
    }
}
