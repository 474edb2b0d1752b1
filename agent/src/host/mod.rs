//! Reads the host's `/proc`, `/sys` and kubelet directory. Nothing here touches a volume, so a
//! dead one cannot hang it.

pub(crate) mod files;
pub mod kernel;
pub mod kubelet;
pub(crate) mod layout;
pub mod mountinfo;
mod open_table;
pub mod processes;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use tokio::task::JoinHandle;

/// Reading the host takes milliseconds, unless its own disk or kernel hangs.
const READ_DEADLINE: Duration = Duration::from_secs(4);

/// Where the host's directories are, as the agent sees them.
#[derive(Clone)]
pub struct Host {
    pub kubelet: PathBuf,
    pub proc: PathBuf,
    pub sys: PathBuf,
    /// `None` if the agent is not to open devices.
    pub dev: Option<PathBuf>,
}

impl Host {
    pub fn boot_id(&self) -> anyhow::Result<String> {
        let path = self.proc.join("sys/kernel/random/boot_id");
        files::text(&path)?.with_context(|| format!("{} is missing", path.display()))
    }
}

/// Runs blocking reads with a deadline. One that hangs cannot be cancelled, so none starts beside it.
#[derive(Default)]
pub(crate) struct Reader(Option<JoinHandle<()>>);

impl Reader {
    pub async fn read<T: Send + 'static>(
        &mut self,
        read: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let hung = || {
            format!(
                "the kernel has not answered for {READ_DEADLINE:?}; check the node's own disk and load"
            )
        };
        if self.0.as_ref().is_some_and(|running| !running.is_finished()) {
            return Err(hung());
        }
        let (answer, answered) = tokio::sync::oneshot::channel();
        let running = tokio::task::spawn_blocking(move || drop(answer.send(read())));
        match tokio::time::timeout(READ_DEADLINE, answered).await {
            Ok(Ok(result)) => {
                result.map_err(|error| crate::finding::printable(&format!("{error:#}"), 512))
            }
            _ => {
                self.0 = Some(running);
                Err(hung())
            }
        }
    }

    /// The same for a read that keeps something for the next. That is lost if it fails or hangs.
    pub async fn read_with<K: Default + Send + 'static, T: Send + 'static>(
        &mut self,
        kept: &mut K,
        read: impl FnOnce(&mut K) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let mut lent = std::mem::take(kept);
        let value;
        (value, *kept) = self.read(move || Ok((read(&mut lent)?, lent))).await?;
        Ok(value)
    }
}
