//! `release`, on a Failover that was created with its override. The test plays the fencer.

use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::server::StandInApiServer;

/// Returns once the plugin has removed the override, and has looked for the fencer's answer in vain.
fn start() -> (StandInApiServer, Child) {
    let server = StandInApiServer::start();
    server.cluster.lock().unwrap()["failovers"][0]["spec"]["override"] = json!("NodeIsOff");
    let plugin = server.plugin("release n2 --yes").stderr(Stdio::piped()).spawn().unwrap();
    let mut requests =
        std::iter::repeat_with(|| server.requests.recv_timeout(Duration::from_secs(60)).unwrap());
    let (_, removal) = requests.find(|(request, _)| request.starts_with("PATCH")).unwrap();
    assert_eq!(removal["spec"], json!({"override": null}));
    assert!(requests.take(2).all(|(request, _)| request.starts_with("GET")));
    (server, plugin)
}

fn answer_as_fencer(server: &StandInApiServer, blocker: &str) {
    let failover = &mut server.cluster.lock().unwrap()["failovers"][0];
    failover["metadata"]["resourceVersion"] = json!("7");
    failover["status"]["objectUID"] = json!("lost");
    failover["status"]["overrideAfter"] = json!(1);
    failover["status"]["blockers"][0]["reason"] = json!(blocker);
}

fn patches(server: &StandInApiServer) -> Vec<Value> {
    let patches = server.requests.try_iter().filter(|(request, _)| request.starts_with("PATCH"));
    patches.map(|(_, body)| body).collect()
}

#[test]
fn an_override_that_does_not_count_is_set_again_once_it_would() {
    let (server, plugin) = start();
    answer_as_fencer(&server, "NodeAway");
    let output = plugin.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let metadata = json!({"uid": "lost", "resourceVersion": "7"});
    assert_eq!(
        patches(&server),
        [json!({"metadata": metadata, "spec": {"override": "NodeIsOff"}})]
    );
}

#[test]
fn it_is_not_set_again_if_the_node_has_come_back_meanwhile() {
    let (server, plugin) = start();
    answer_as_fencer(&server, "OldClient");
    let said = String::from_utf8(plugin.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("is removed") && said.contains("changed since it was shown"), "{said}");
    assert!(patches(&server).is_empty());
}
