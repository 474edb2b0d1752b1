//! The images that every node has.

use anyhow::Result;
use picket_image::{Image, build_static};

use crate::Options;

/// The stand-ins, the writer and the pods' sandbox. `containerd.toml` names it too.
pub(crate) const STAND_INS: &str = "picket-stand-ins:lab";

pub(crate) fn build(options: &Options) -> Result<Vec<Image>> {
    let mut stand_ins = Image::new(STAND_INS)?;
    stand_ins.add_program("stand-in", &build_static(&["picket-stand-ins"])?[0])?;
    stand_ins.set_entrypoint(&["/stand-in", "pause"]);
    // Pods that run Ceph's tools mount the host's /usr.
    for folder in ["bin", "sbin", "lib", "lib64"] {
        stand_ins.add_symlink(folder, &format!("usr/{folder}"));
    }
    let picket = (options.picket).then(|| picket_image::picket(picket_image::PICKET));
    [Ok(stand_ins)].into_iter().chain(picket).collect()
}
