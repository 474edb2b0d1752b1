//! The names that users of the last release rely on, and how to find today's.
//!
//! Each list is a text file beside this crate's manifest. A line is an owner, a space and a name.

mod flags;
mod schema;
mod sources;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use prometheus::Registry;
use serde_json::Value;

pub use flags::flags;
pub use schema::fields;
pub use sources::Sources;

pub type Names = BTreeSet<String>;

pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Fails if `today` lacks a name that the list has for this owner. Prints those that are new.
#[track_caller]
pub fn assert_kept(list: &str, owner: &str, today: Names) {
    let path = format!("tests/released/{list}.txt");
    let text = fs::read_to_string(checkout().join(&path)).expect(&path);
    let own = text.lines().filter_map(|line| line.strip_prefix(owner)?.strip_prefix(' '));
    let released: Names = own.map(str::to_owned).collect();
    for name in today.difference(&released) {
        println!("not in {list}.txt: {owner} {name}");
    }
    assert!(!released.is_empty(), "{path} has nothing for {owner}");
    let gone: Vec<_> = released.difference(&today).collect();
    assert!(gone.is_empty(), "{owner} no longer has these from {path}: {gone:#?}");
}

/// Each metric that has a series, as `NAME TYPE`, and each of its labels, as `NAME{LABEL}`.
pub fn metrics(registry: &Registry) -> Names {
    let mut names = Names::new();
    for family in registry.gather() {
        let name = family.name();
        names.insert(format!("{name} {:?}", family.get_field_type()).to_lowercase());
        let labels = family.get_metric().iter().flat_map(|series| series.get_label());
        names.extend(labels.map(|label| format!("{name}{{{}}}", label.name())));
    }
    names
}

/// The path of each key, such as `.nodes[].name`.
pub fn keys(value: &Value) -> Names {
    let under = |step: String, inner| keys(inner).into_iter().map(move |it| format!("{step}{it}"));
    match value {
        Value::Array(items) => items.iter().flat_map(|item| under("[]".into(), item)).collect(),
        Value::Object(fields) => (fields.iter())
            .flat_map(|(key, inner)| under(format!(".{key}"), inner).chain([format!(".{key}")]))
            .collect(),
        _ => Names::new(),
    }
}
