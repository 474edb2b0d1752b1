use std::path::PathBuf;

use clap::Parser;

/// Builds Picket's image, as an archive for `ctr images import`, `docker load` or `skopeo copy`.
#[derive(Parser)]
struct Args {
    /// The image's name and tag.
    #[arg(long, default_value = picket_image::PICKET)]
    name: String,
    /// Where to write the archive.
    #[arg(long, default_value = "target/image/picket.tar")]
    output: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    picket_image::picket(&args.name)?.save(&args.output)?;
    println!("{} is in {}", args.name, args.output.display());
    Ok(())
}
