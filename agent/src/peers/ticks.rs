//! A timer of the kernel's. Tokio's own wakes twice for each tick, and waking is most of an idle
//! agent's work.

use std::io;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// It is read like a pipe. Ticks that were missed count as one.
pub struct Ticks(Receiver);

impl Ticks {
    pub fn every(period: Duration) -> io::Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let ticks = Self(Receiver::from_owned_fd_unchecked(timer)?);
        ticks.restart(period).map(|()| ticks)
    }

    /// The next tick comes a whole period from now.
    pub fn restart(&self, period: Duration) -> io::Result<()> {
        let period = period.try_into().map_err(io::Error::other)?;
        let times = Itimerspec { it_interval: period, it_value: period };
        Ok(timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &times).map(drop)?)
    }

    pub async fn next(&mut self) -> io::Result<()> {
        self.0.read(&mut [0; 16]).await.map(drop)
    }
}
