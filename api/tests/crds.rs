#[test]
fn the_chart_ships_the_crds_of_these_types() {
    let shipped = include_str!("../../deploy/helm/picket/templates/crds.yaml");
    assert!(shipped == picket_api::crds::yaml().unwrap(), "the CRDs have drifted: run `make crds`");
}
