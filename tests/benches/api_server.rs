//! How long the daemons take to notice an API server that fails without closing its connections.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use picket_lab::{ApiServer, Lab, Options, PICKET_NAMESPACE, scenario, wait_for};

const TARGET: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(60);
/// Its daemons use the second server, so their logs can still be asked for through the first.
const NODE: &str = "n1";

fn main() -> Result<()> {
    let options = Options { second_api_server_for: vec![NODE.into()], ..Options::default() };
    scenario(options, |lab| {
        println!("\nSeconds until a watch is given up (target: {}):\n", TARGET.as_secs());
        let frozen = time(lab, "frozen", || lab.signal_api_server(ApiServer::Second, "STOP"))?;
        lab.signal_api_server(ApiServer::Second, "CONT")?;
        reconnect(lab)?;
        let vanished = time(lab, "vanished", || lab.power_off_second_api_server())?;
        ensure!(frozen.max(vanished) <= TARGET, "over the target");
        Ok(())
    })
}

/// Returns the slower daemon's time.
fn time(lab: &Lab, fault: &str, inject: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let pods = [lab.picket_pod("agent", NODE)?, lab.picket_pod("fencer", NODE)?];
    let start = SystemTime::now();
    inject()?;
    let mut slowest = Duration::ZERO;
    for (daemon, pod) in ["agent", "fencer"].into_iter().zip(pods) {
        let noticed = wait_for(&format!("{pod} to notice"), DEADLINE, || {
            let log = lab.kubectl(&["-n", PICKET_NAMESPACE, "logs", "--timestamps", &pod])?;
            let complaints = log.lines().filter(|line| line.contains("cannot watch"));
            let times = complaints.filter_map(|it| it.split(' ').next()?.parse::<Timestamp>().ok());
            Ok(times.into_iter().find_map(|it| SystemTime::from(it).duration_since(start).ok()))
        })?;
        println!("{fault:<9} {daemon:<7} {:>4.1}", noticed.as_secs_f64());
        slowest = slowest.max(noticed);
    }
    Ok(slowest)
}

/// A daemon complains once for each outage, and only new pods are sure to be past the last one.
fn reconnect(lab: &Lab) -> Result<()> {
    lab.kubectl(&["-n", PICKET_NAMESPACE, "delete", "pod", &lab.picket_pod("agent", NODE)?])?;
    lab.place_fencer(&[NODE, "n3"])?;
    lab.wait_for_rollout(PICKET_NAMESPACE)
}
