//! What a JSON schema allows.

use serde_json::Value;

use crate::Names;

/// The path of each field, such as `.spec.mode`, and each value of an enum, as `.spec.mode=Enforce`.
pub fn fields(schema: &Value) -> Names {
    let mut names = Names::new();
    collect(schema, schema, "", &mut names);
    names
}

fn collect(root: &Value, schema: &Value, path: &str, names: &mut Names) {
    if !schema.is_object() {
        return;
    }
    let list = |key| schema[key].as_array().into_iter().flatten();
    names.extend(list("enum").filter_map(Value::as_str).map(|value| format!("{path}={value}")));
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        collect(root, field, &path, names);
        names.insert(path);
    }
    collect(root, &schema["items"], &format!("{path}[]"), names);
    collect(root, &schema["additionalProperties"], &format!("{path}.*"), names);

    let referred = schema["$ref"].as_str().and_then(|it| root.pointer(it.strip_prefix('#')?));
    let branches = ["allOf", "anyOf", "oneOf"].into_iter().flat_map(list);
    for part in branches.chain([&schema["then"], &schema["else"]]).chain(referred) {
        collect(root, part, path, names);
    }
}
