//! Builds container images of static binaries, with no container engine.

mod archive;
mod binaries;

use std::path::{Path, PathBuf};

use anyhow::Result;

pub use archive::Image;
pub use binaries::build_static;

/// The name under which the Helm chart looks for Picket's image by default.
pub const PICKET: &str = concat!("picket:", env!("CARGO_PKG_VERSION"));

/// The root of the checkout that this program was built from.
pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("this crate lies two folders below the root")
        .to_owned()
}

const DAEMONS: [&str; 2] = ["picket-agent", "picket-fencer"];

/// Builds both daemons and returns an image of them.
pub fn picket(name: &str) -> Result<Image> {
    of_daemons(name, || build_static(&DAEMONS))
}

/// An image of the daemons in `folder`, which must be static.
pub fn picket_from(name: &str, folder: &Path) -> Result<Image> {
    of_daemons(name, || Ok(DAEMONS.map(|daemon| folder.join(daemon)).into()))
}

/// A bad name is refused before anything is built.
fn of_daemons(name: &str, binaries: impl FnOnce() -> Result<Vec<PathBuf>>) -> Result<Image> {
    let mut image = Image::new(name)?;
    for (daemon, binary) in DAEMONS.iter().zip(binaries()?) {
        image.add_program(daemon, &binary)?;
    }
    Ok(image)
}
