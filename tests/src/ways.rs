//! The same power cuts with a key and without, by turns in one lab.

use anyhow::{Context, Result};
use serde_json::json;

use crate::casualties::Casualty::{Attacher, Controller, Sidecar};
use crate::casualties::{Case, Times, VICTIM, case};
use crate::{Options, Way, scenario};

pub const CASES: [Case; 2] =
    [case("nothing else", &[], 0), case("csi-addons", &[Sidecar, Controller, Attacher], 0)];

/// Reports each failover, with whether the backend had its key.
pub fn play(rounds: usize, mut report: impl FnMut(&Case, bool, Times)) -> Result<()> {
    scenario(Options { tuned: true, fence: Way::Both, ..Options::default() }, |lab| {
        lab.patch("failoverpolicy/default", &json!({"spec": {"rejoin": {"settleFor": "1s"}}}))?;
        let writers = lab.start_writers(VICTIM)?;
        for case in &CASES {
            for has_key in [true, false].repeat(rounds) {
                case.prepare(lab, &writers)?;
                lab.set_backend_key(has_key)?;
                lab.wait_for_drill()?;
                let played = case.play(lab, &writers, has_key);
                report(case, has_key, played.with_context(|| format!("losing {}", case.name))?);
            }
        }
        Ok(())
    })
}
