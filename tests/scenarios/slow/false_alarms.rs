//! Trouble that looks like a lost node and is none fences nobody, on default settings.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use picket_api::failover::Trigger;
use picket_api::node_health::{PROBE_WINDOW, PeerState};
use picket_lab::{
    Lab, Load, Network, Options, PICKET_NAMESPACE, Writer, holds_for, scenario_alone, wait_until,
};

use super::operator::{no_failover_for, writes_go_on};
use crate::expect::{self, DEADLINE};

const AGENT_PORT: u16 = 9741;
/// On default settings a verdict comes within 12 s of a loss.
const PAST_A_VERDICT: Duration = Duration::from_secs(16);
const BLIP: Duration = Duration::from_secs(5);

/// What n1 and n3 say about n2.
fn testimonies(lab: &Lab) -> Result<Vec<PeerState>> {
    let witness_report = |witness| {
        let health = lab.health(witness)?;
        let peer = health.report().and_then(|report| report.peer("n2"));
        Ok(peer.with_context(|| format!("{witness} does not watch n2"))?.state)
    };
    ["n1", "n3"].into_iter().map(witness_report).collect()
}

/// The kubelet's Lease would save the node as well, so it is the witnesses that are checked.
fn witnesses_are_not_fooled(lab: &Lab) -> Result<()> {
    holds_for("the witnesses find n2 alive, and there is no Failover", PAST_A_VERDICT, || {
        Ok(testimonies(lab)? == [PeerState::Alive; 2] && lab.failovers()?.is_empty())
    })
}

/// Whether a connection from n1 to n2's agent gets neither an accept nor a refusal.
fn agent_port_is_silent(lab: &Lab) -> Result<bool> {
    let agent = SocketAddr::from((lab.cluster_address("n2")?, AGENT_PORT));
    let outcome = lab.within("n1", || TcpStream::connect_timeout(&agent, PROBE_WINDOW))?;
    Ok(outcome.is_err_and(|error| error.kind() == ErrorKind::TimedOut))
}

/// How many connections wait for n2's agent to accept them, and its listener's backlog.
fn accept_queue(lab: &Lab) -> Result<(usize, usize)> {
    let listener = lab.on("n2", &["ss", "-Hltn", &format!("sport = {AGENT_PORT}")])?;
    let mut numbers = listener.split_whitespace().filter_map(|word| word.parse().ok());
    numbers.next().zip(numbers.next()).context("the agent does not listen")
}

fn a_frozen_agent(lab: &Lab) -> Result<()> {
    let agent = lab.picket_pod("agent", "n2")?;
    lab.signal_pod(PICKET_NAMESPACE, &agent, "STOP")?;
    // The witnesses' probes take no place in it, but scrapes and the kubelet's probes do.
    let (_, backlog) = accept_queue(lab)?;
    for _ in 0..=backlog {
        if agent_port_is_silent(lab)? {
            break;
        }
    }
    let is_full = || {
        let (waiting, backlog) = accept_queue(lab)?;
        ensure!(waiting > backlog, "the accept queue holds {waiting} of {backlog}");
        ensure!(agent_port_is_silent(lab)?, "the frozen agent's port answers");
        Ok(())
    };
    is_full()?;
    witnesses_are_not_fooled(lab)?;
    is_full()?;
    lab.signal_pod(PICKET_NAMESPACE, &agent, "CONT")
}

fn a_blocked_port(lab: &Lab) -> Result<()> {
    wait_until("the agent's port to answer", DEADLINE, || Ok(!agent_port_is_silent(lab)?))?;
    lab.block_port("n2", AGENT_PORT)?;
    assert!(agent_port_is_silent(lab)?);
    witnesses_are_not_fooled(lab)?;
    assert!(lab.stop_dropping("n2")? > 0);
    Ok(())
}

fn a_blip(lab: &Lab) -> Result<()> {
    let mut was_noticed = false;
    lab.cut("n2", &Network::BOTH)?;
    holds_for("the witnesses report", BLIP, || {
        was_noticed = was_noticed || testimonies(lab)? == [PeerState::Silent; 2];
        Ok(true)
    })?;
    lab.heal("n2")?;
    assert!(was_noticed, "the witnesses never found n2 silent");
    no_failover_for(lab, PAST_A_VERDICT - BLIP)
}

fn packet_loss(lab: &Lab) -> Result<()> {
    lab.lose_packets("n2", 30)?;
    no_failover_for(lab, 2 * PAST_A_VERDICT)?;
    // The witnesses' probes alone are several hundred packets.
    let dropped = lab.stop_dropping("n2")?;
    assert!(dropped > 100, "only {dropped} packets were lost");
    Ok(())
}

fn saturated_cores(lab: &Lab) -> Result<()> {
    let load = Load::start()?;
    no_failover_for(lab, PAST_A_VERDICT)?;
    let idle = load.idle_share()?;
    assert!(idle < 0.02, "the cores were idle for {idle} of the time");
    Ok(())
}

fn no_harm_is_done(lab: &Lab, writers: &[Writer]) -> Result<()> {
    writes_go_on(writers)?;
    assert!(lab.failovers()?.is_empty());
    assert!(expect::untouched(lab, writers)?);
    expect::nothing_fenced(lab)
}

#[test]
fn a_frozen_agent_a_firewall_a_blip_packet_loss_and_load_fence_nobody() -> Result<()> {
    scenario_alone(Options::default(), |lab| {
        let writers = lab.start_writers("n2")?;
        for act in [a_frozen_agent, a_blocked_port, a_blip, packet_loss, saturated_cores] {
            act(lab)?;
            no_harm_is_done(lab, &writers)?;
        }

        lab.power_off("n2")?;
        expect::moved_off("n2", &writers, 1)?;
        assert_eq!(lab.latest_failover("n2")?.spec.trigger, Trigger::Silence);
        expect::only_fenced(lab, "n2")
    })
}
