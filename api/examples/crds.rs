//! Prints the CRDs.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    print!("{}", picket_api::crds::yaml()?);
    Ok(())
}
