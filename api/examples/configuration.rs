//! Prints the manual's page on configuration.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    print!("{}", picket_api::manual::configuration()?);
    Ok(())
}
