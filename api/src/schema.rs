//! Schema fragments that several resources use.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

/// Keyed by type, so that two writers can each own their conditions.
pub fn conditions(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": Condition::json_schema(generator),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    })
}

/// A duration as Go spells it.
const GO_DURATION: &str = "self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h)){1,4}$')";

fn from_to(least: &str, most: &str) -> String {
    format!(
        "{GO_DURATION} && duration(self) >= duration('{least}') && duration(self) <= duration('{most}')"
    )
}

fn checked(mut rule: String, mut message: String, keyword: Option<&str>) -> Schema {
    if let Some(keyword) = keyword {
        rule = format!("self == '{keyword}' || ({rule})");
        message = format!("{message}, or {keyword}");
    }
    json_schema!({
        "type": "string",
        "maxLength": 32,
        "x-kubernetes-validations": [{ "rule": rule, "message": message }],
    })
}

/// A duration from `least`, which is 45 s at most, to a day, or else the word `keyword`.
pub fn duration(least: &str, keyword: Option<&str>) -> Schema {
    let message = format!("must be a duration from {least} to 24h, such as 45s or 1m30s");
    checked(from_to(least, "24h"), message, keyword)
}

/// How often to do something, which may be given in days or in weeks too.
pub fn period() -> Schema {
    let days = "self.matches('^(([1-9]|[1-8][0-9]|90)d|([1-9]|1[0-2])w)$')";
    let message = "must be a duration from 1m to 90d, such as 12h or 7d".to_owned();
    checked(format!("{days} || ({})", from_to("1m", "2160h")), message, Some("Never"))
}

pub fn cidr(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": 49,
        "x-kubernetes-validations": [{"rule": "isCIDR(self)", "message": "must be a network such as 10.0.250.0/24"}],
    })
}

/// Kubernetes' own schema takes any operator, and leaves the checks to code that a CRD does not have.
pub fn selector(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "nullable": true,
        "properties": {
            "matchLabels": {
                "description": "Labels that must all be there, with these values.",
                "type": "object",
                "additionalProperties": {"type": "string"},
            },
            "matchExpressions": {
                "description": "Requirements that must all be met.",
                "type": "array",
                "items": {
                    "type": "object",
                    "required": ["key", "operator"],
                    "properties": {
                        "key": {"type": "string"},
                        "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
                        "values": {"type": "array", "items": {"type": "string"}},
                    },
                    "x-kubernetes-validations": [{
                        "rule": "has(self.values) || self.operator == 'Exists' || self.operator == 'DoesNotExist'",
                        "message": "In and NotIn need values",
                        "fieldPath": ".values",
                    }],
                },
            },
        },
    })
}
