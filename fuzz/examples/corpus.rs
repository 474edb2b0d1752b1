//! Writes well-formed inputs for each fuzz target to start from, into FOLDER/TARGET.

use std::path::PathBuf;
use std::{env, fs, io};

use fastrand::Rng;

fn main() -> io::Result<()> {
    let root = PathBuf::from(env::args_os().nth(1).ok_or(io::Error::other("name a folder"))?);
    for parser in picket_fuzz::PARSERS {
        let folder = root.join(parser.name);
        fs::create_dir_all(&folder)?;
        for seed in 0..32 {
            let sample = (parser.sample)(&mut Rng::with_seed(seed));
            fs::write(folder.join(format!("seed-{seed}")), sample)?;
        }
    }
    Ok(())
}
