//! The planner's shape, checked on its sources.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/plan")
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// In the order in which `plan/mod.rs` declares them.
fn layers() -> Vec<String> {
    let text = fs::read_to_string(root().join("mod.rs")).unwrap();
    let declared = text.lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';'));
    declared.filter(|name| *name != "tests").map(str::to_owned).collect()
}

/// Without its comments and its own tests.
fn code(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let product = text.split("#[cfg(test)]").next().unwrap();
    product.lines().filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// The first name in each path that starts at the planner's root. A group, or a name that the root
/// only re-exports, is no layer's, and so fails the test too.
fn imports(file: &Path) -> Vec<String> {
    let depth = file.strip_prefix(root()).unwrap().components().count();
    let to_root = "super::".repeat(depth - usize::from(file.ends_with("mod.rs")));
    let code = code(file).replace(&to_root, "crate::plan::");
    let name = |path: &str| path.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    code.split("crate::plan::").skip(1).map(name).collect()
}

#[test]
fn each_layer_imports_only_from_those_before_it() {
    let (layers, mut checked) = (layers(), 0);
    let expected =
        "timing reason facts rules triggers protection action fence failover upkeep pass what_if";
    assert_eq!(layers.join(" "), expected);
    for (place, layer) in layers.iter().enumerate() {
        for file in sources(root().join(layer)) {
            for import in imports(&file) {
                assert!(layers[..=place].contains(&import), "{file:?} imports {import:?}");
                checked += 1;
            }
        }
    }
    assert!(checked > layers.len(), "no imports were found");
}

#[test]
fn every_duration_is_in_timing() {
    for file in layers().iter().skip(1).flat_map(|layer| sources(root().join(layer))) {
        let code = code(&file);
        let makes = ["from_secs(", "from_millis(", "from_mins(", "from_hours("];
        let mut arguments = makes.iter().flat_map(|call| code.split(call).skip(1));
        assert!(!arguments.any(|it| it.starts_with(char::is_numeric)), "{file:?} has a duration");
    }
}
