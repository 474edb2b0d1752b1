//! Sends a command to all the monitors at once, each on a new connection, and takes the first answer.
//!
//! A connection that is kept would go on waiting for a monitor that has died. The price of the race
//! is that a command may be applied more than once, and after its deadline.

use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::Value;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Instant, sleep, timeout_at};

use crate::handshake::{self, Version};
use crate::message::{Fsid, Reply};
use crate::session::Session;
use crate::{Error, User};

const PORT_V2: u16 = 3300;
const PORT_V1: u16 = 6789;
/// More than any cluster has. One name can stand for them all.
const MOST_MONITORS: usize = 16;
/// A monitor that is in an election hangs up on a request, or never answers it, even once the election
/// is over. So it is asked again this often, beside the earlier tries, until the deadline.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);
const MOST_TRIES: u32 = 10;
const EPERM: i32 = 1;
const EACCES: i32 = 13;

#[derive(Clone, Debug, PartialEq)]
pub struct Monitor {
    /// A name or an IP address.
    pub host: String,
    /// Of either protocol. If it is v1's, v2 is looked for on port 3300.
    pub port: Option<u16>,
}

#[derive(Clone, Debug)]
pub struct Client {
    pub monitors: Vec<Monitor>,
    pub user: User,
    /// No command goes to a monitor with another. `None` takes any.
    pub fsid: Option<Fsid>,
    /// For one command, from the names to the answer.
    pub deadline: Duration,
}

struct Request<'r> {
    prefix: &'static str,
    json: &'r str,
    epoch: u64,
    by: Instant,
    /// At each monitor.
    tries: u32,
}

async fn first_answer(
    tries: impl Iterator<Item = impl Future<Output = Result<Reply, Error>>>,
) -> Result<Reply, Error> {
    let mut tries: FuturesUnordered<_> = tries.take(MOST_MONITORS).collect();
    let mut errors = Vec::new();
    while let Some(result) = tries.next().await {
        match result {
            Err(error) if !error.is_final() => errors.push(error),
            answer => return answer,
        }
    }
    Err(errors.into_iter().min().unwrap_or(Error::Unreachable("none is known".into())))
}

impl Client {
    /// Runs a command on a map no older than `epoch`. `arguments` is a JSON object.
    pub(crate) async fn command(
        &self,
        prefix: &'static str,
        arguments: Value,
        epoch: u64,
    ) -> Result<Reply, Error> {
        self.race(prefix, arguments, epoch, MOST_TRIES).await
    }

    /// For a command that could do harm if it came again a moment later.
    pub(crate) async fn command_once(
        &self,
        prefix: &'static str,
        arguments: Value,
    ) -> Result<Reply, Error> {
        self.race(prefix, arguments, 0, 1).await
    }

    async fn race(
        &self,
        prefix: &'static str,
        mut arguments: Value,
        epoch: u64,
        tries: u32,
    ) -> Result<Reply, Error> {
        arguments["prefix"] = prefix.into();
        let (json, by) = (arguments.to_string(), Instant::now() + self.deadline);
        let request = Request { prefix, json: &json, epoch, by, tries };
        first_answer(self.monitors.iter().map(|monitor| self.ask_by_name(monitor, &request))).await
    }

    async fn ask_by_name(&self, monitor: &Monitor, request: &Request<'_>) -> Result<Reply, Error> {
        let Monitor { host, port } = monitor;
        let addresses = within(request.by, lookup_host((host.as_str(), 0))).await;
        let addresses = addresses.map_err(|why| Error::Unreachable(format!("{host}: {why}")))?;
        first_answer(addresses.map(|address| self.keep_asking(address, *port, request))).await
    }

    async fn keep_asking(
        &self,
        host: SocketAddr,
        port: Option<u16>,
        request: &Request<'_>,
    ) -> Result<Reply, Error> {
        let delays = (0..request.tries).map(|number| ASK_AGAIN_AFTER * number);
        let delays = delays.filter(|it| it.is_zero() || *it + ASK_AGAIN_AFTER <= self.deadline);
        let ask = async |delay| {
            sleep(delay).await;
            self.ask(host, port, request).await
        };
        let (mut tries, mut errors) = (FuturesUnordered::from_iter(delays.map(ask)), Vec::new());
        while let Some(result) = tries.next().await {
            match result {
                Err(error @ (Error::NoQuorum | Error::OtherAddress)) => errors.push(error),
                // What the monitor has said tells more than that it cannot be reached now.
                Err(Error::Unreachable(_)) if !errors.is_empty() => {}
                answer => return answer,
            }
        }
        Err(errors.into_iter().min().unwrap_or(Error::NoQuorum))
    }

    async fn ask(
        &self,
        host: SocketAddr,
        port: Option<u16>,
        request: &Request<'_>,
    ) -> Result<Reply, Error> {
        let (stream, address) = connect(host, port, request.by).await?;
        let converse = async {
            let mut session = Session::open(stream, address, &self.user).await?;
            match (session.fsid().await?, self.fsid) {
                (found, Some(expected)) if found != expected => {
                    Err(Error::OtherCluster { found, expected })
                }
                (fsid, _) => Ok(session.command(fsid, request.epoch, request.json).await?),
            }
        };
        let reply = timeout_at(request.by, converse).await.map_err(|_| Error::NoQuorum)??;
        match reply.code.saturating_neg() {
            0 => Ok(reply),
            EPERM | EACCES => Err(Error::Forbidden(request.prefix)),
            _ => Err(Error::Failed { command: request.prefix, why: reply.status }),
        }
    }
}

async fn within<T, E: ToString>(
    by: Instant,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    let result = timeout_at(by, call).await.map_err(|_| "no answer in time".to_owned())?;
    result.map_err(|error| error.to_string())
}

/// A connection to the host's v2 port. Rook lists its monitors by their v1 ports, though they have both.
async fn connect(
    mut host: SocketAddr,
    port: Option<u16>,
    by: Instant,
) -> Result<(TcpStream, SocketAddr), Error> {
    let ports = match port {
        None => vec![PORT_V2, PORT_V1],
        Some(PORT_V2) => vec![PORT_V2],
        Some(port) => vec![port, PORT_V2],
    };
    let mut errors = Vec::new();
    for (number, next) in ports.into_iter().enumerate() {
        // Another port is a guess, unless this one has shown that a monitor is there.
        if number > 0 && port.is_some() && errors != [Error::OnlyV1] {
            break;
        }
        host.set_port(next);
        let greet = async {
            let mut stream = TcpStream::connect(host).await?;
            stream.set_nodelay(true)?;
            handshake::version(&mut stream).await.map(|version| (version, stream))
        };
        match within(by, greet).await {
            Ok((Version::Two, stream)) => return Ok((stream, host)),
            Ok((Version::One, _)) => errors.push(Error::OnlyV1),
            Err(why) => errors.push(Error::Unreachable(format!("{host}: {why}"))),
        }
    }
    Err(errors.into_iter().min().unwrap_or(Error::OnlyV1))
}
