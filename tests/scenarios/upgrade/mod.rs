//! Today's Picket takes over from the last release.

mod recording;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use picket_api::failover::Phase;
use picket_lab::{Lab, PICKET_NAMESPACE, Release, holds_for, scenario, wait_until};

use crate::by_hand::without_picket;
use crate::expect::{self, DEADLINE, LONG_ENOUGH};

/// The release may have the same version, and so the same name for its image.
const TODAY: &str = "picket:today";

/// Plays a story in a lab that runs the last release.
fn on_the_last_release(story: impl FnOnce(&Lab) -> Result<()>) -> Result<()> {
    let Some(release) = Release::last()? else {
        // The test harness would hide what `eprintln!` says in a test that passes.
        let commit = Release::LAST;
        return Ok(writeln!(io::stderr(), "skipped: this clone lacks the commit {commit}")?);
    };
    scenario(without_picket(), |lab| {
        lab.install_release(&release)?;
        expect::settle_quickly(lab)?;
        story(lab)
    })
}

fn image_of(lab: &Lab, pod: &str) -> Result<String> {
    let pod = lab.get(&format!("-n {PICKET_NAMESPACE} pod/{pod}"))?;
    Ok(pod["spec"]["containers"][0]["image"].as_str().unwrap_or_default().to_owned())
}

#[test]
fn a_node_that_the_last_release_quarantined_rejoins_under_todays() -> Result<()> {
    on_the_last_release(|lab| {
        lab.load_picket_image(TODAY)?;
        let writers = lab.start_writers("n2")?;
        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;
        let failover = lab.wait_for_failover("n2", Phase::Quarantined, "NodeAway", DEADLINE)?;
        assert_ne!(image_of(lab, &lab.fencer_leader()?.pod)?, TODAY);

        lab.shell(&format!(
            "helm upgrade picket deploy/helm/picket -n {PICKET_NAMESPACE} \
             --reset-then-reuse-values --set image.tag=today"
        ))?;
        // The agents cannot roll while one of them is on a node that is off.
        wait_until("today's fencer to lead", DEADLINE, || {
            Ok(image_of(lab, &lab.fencer_leader()?.pod)? == TODAY)
        })?;
        holds_for("the fence stands", LONG_ENOUGH, || {
            expect::only_fenced(lab, "n2")?;
            let failover = lab.latest_failover("n2")?;
            ensure!(failover.phase() == Phase::Quarantined, "it is {}", failover.phase());
            Ok(true)
        })?;

        lab.power_on("n2")?;
        expect::rejoined(lab, "n2")?;
        let uids = Vec::from_iter(lab.failovers()?.into_iter().map(|it| it.metadata.uid));
        assert_eq!(uids, [failover.metadata.uid]);
        lab.wait_for_rollout(PICKET_NAMESPACE)?;
        assert_eq!(image_of(lab, &lab.picket_pod("agent", "n2")?)?, TODAY);
        for writer in &writers {
            assert_eq!(writer.owners()?.len(), 2, "{} moved twice", writer.name());
        }
        expect::clean_audits(&writers)
    })
}
