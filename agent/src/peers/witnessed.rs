//! The other end of a probe, which the kernel answers by itself.

use nix::sys::socket::setsockopt;
use nix::{libc, setsockopt_impl, sockopt_impl};
use tokio::net::TcpListener;

/// After this, the kernel hands over a connection that has still sent nothing.
const DEFER_SECONDS: usize = 1;

sockopt_impl!(DeferAccept, SetOnly, libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, usize);

/// Witnesses connect a dozen times a second and send nothing, which need not wake the agent.
pub fn leave_probes_to_kernel(listener: &TcpListener) {
    if let Err(error) = setsockopt(listener, DeferAccept, &DEFER_SECONDS) {
        tracing::debug!(%error, "every probe of a witness will be accepted");
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpStream;

    use super::*;
    use crate::peers::{Echo, knock};

    #[tokio::test]
    async fn a_probe_is_answered_but_only_a_request_is_accepted() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        leave_probes_to_kernel(&listener);
        let address = listener.local_addr().unwrap();
        assert_eq!(knock(address).await, Echo::Answer);
        let mut scraper = TcpStream::connect(address).await.unwrap();
        scraper.write_all(b"GET").await.unwrap();
        assert_eq!(listener.accept().await.unwrap().1, scraper.local_addr().unwrap());
    }
}
