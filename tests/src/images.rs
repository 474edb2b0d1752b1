//! The images that every node has.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use picket_image::{Image, PICKET, build_static};

use crate::Options;

/// The stand-ins, the writer and the pods' sandbox. `containerd.toml` names it too.
pub(crate) const STAND_INS: &str = "picket-stand-ins:lab";

pub fn build(options: &Options) -> Result<Vec<Image>> {
    // `make demo` has built its own, which takes a fraction of the time.
    let built = env::var_os("PICKET_LAB_PROGRAMS").map(PathBuf::from);
    let program = match &built {
        Some(folder) => folder.join("picket-stand-ins"),
        None => build_static(&["picket-stand-ins"])?.swap_remove(0),
    };
    let mut stand_ins = Image::new(STAND_INS)?;
    stand_ins.add_program("stand-in", &program)?;
    stand_ins.set_entrypoint(&["/stand-in", "pause"]);
    // Pods that run Ceph's tools mount the host's /usr.
    for folder in ["bin", "sbin", "lib", "lib64"] {
        stand_ins.add_symlink(folder, &format!("usr/{folder}"));
    }
    let picket = (options.picket).then(|| match &built {
        Some(folder) => picket_image::picket_from(PICKET, folder),
        None => picket_image::picket(PICKET),
    });
    [Ok(stand_ins)].into_iter().chain(picket).collect()
}
