#[test]
fn the_chart_ships_the_crds_of_these_types() {
    let shipped = include_str!("../../deploy/helm/picket/templates/crds.yaml");
    assert!(shipped == picket_api::crds::yaml().unwrap(), "the CRDs have drifted: run `make crds`");
}

#[test]
fn the_manual_describes_the_fields_of_these_types() {
    let shipped = include_str!("../../docs/configuration.md");
    let generated = picket_api::manual::configuration().unwrap();
    assert!(shipped == generated, "docs/configuration.md has drifted: run `make generate`");
    assert!(!generated.contains("null"), "a field has no bound");
}
