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

/// Builds both daemons and returns an image of them.
pub fn picket(name: &str) -> Result<Image> {
    let mut image = Image::new(name)?;
    let packages = ["picket-agent", "picket-fencer"];
    for (package, binary) in packages.iter().zip(build_static(&packages)?) {
        image.add_program(package, &binary)?;
    }
    Ok(image)
}
