//! The names of the last release. The stand-in's objects fill every part of each answer.

use picket_released::{assert_kept, flags, keys};
use serde_json::Value;

use crate::PLUGIN;
use crate::server::StandInApiServer;

fn answer(server: &StandInApiServer, words: &str) -> Value {
    let output = server.plugin(words).arg("--output=json").output().unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{words}: {}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
fn no_released_flag_is_gone() {
    assert_kept("flags", "plugin", flags(PLUGIN));
}

#[test]
fn no_released_key_is_gone() {
    let server = StandInApiServer::start();
    for (verb, uses) in [
        ("status", &[""][..]),
        ("what-if", &[" n1", " n2"]),
        ("doctor", &[""]),
        ("explain", &[" n1", " n2"]),
        ("fence", &[" n1 --yes"]),
        ("release", &[" n2 --yes"]),
        ("report", &[""]),
    ] {
        let keys = uses.iter().flat_map(|words| keys(&answer(&server, &format!("{verb}{words}"))));
        assert_kept("json", verb, keys.collect());
    }
}

#[test]
fn no_released_check_of_the_doctor_is_gone() {
    let diagnosis = answer(&StandInApiServer::start(), "doctor");
    let checks = diagnosis["checks"].as_array().unwrap().iter();
    assert_kept(
        "reasons",
        "doctor",
        checks.map(|it| it["check"].as_str().unwrap().into()).collect(),
    );
}
