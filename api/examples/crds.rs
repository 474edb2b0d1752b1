//! Prints the CRDs.

fn main() -> std::process::ExitCode {
    picket_api::crds::print()
}
