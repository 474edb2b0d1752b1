//! Limits how many requests run at once, without letting those that hang keep the others out.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;

/// A request that takes longer waits for something else, such as a webhook, and adds no load.
const TURN: Duration = Duration::from_millis(500);

pub struct Turns(Semaphore);

impl Turns {
    pub fn new(at_once: usize) -> Self {
        Self(Semaphore::new(at_once))
    }

    /// Starts the request when it has a turn. A slow one gives its turn up, and goes on.
    pub async fn take<T>(&self, request: impl Future<Output = T>) -> T {
        let mut request = pin!(request);
        let turn = self.0.acquire().await;
        let early = tokio::time::timeout(TURN, &mut request).await;
        drop(turn);
        match early {
            Ok(output) => output,
            Err(_) => request.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_request_that_hangs_lets_the_next_start_and_goes_on() {
        let (turns, log) = (Turns::new(1), RefCell::new(Vec::new()));
        let (release, released) = oneshot::channel();
        let hanging = turns.take(async {
            released.await.unwrap();
            log.borrow_mut().push("hanging");
        });
        let next = turns.take(async {
            log.borrow_mut().push("next");
            release.send(()).unwrap();
        });
        let both = futures::future::join(hanging, next);
        tokio::time::timeout(Duration::from_secs(60), both).await.unwrap();
        assert_eq!(*log.borrow(), ["next", "hanging"]);
    }
}
