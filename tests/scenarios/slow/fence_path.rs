//! The node that dies also ran the machinery that should fail it over.

use anyhow::Result;
use picket_lab::casualties;

#[test]
fn losing_the_fencer_or_any_part_of_the_fence_path_with_the_node_stalls_nothing() -> Result<()> {
    casualties::play(|case, times| eprintln!("{}: writing after {:.1?}", case.name, times.writing))
}
