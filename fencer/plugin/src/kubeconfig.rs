//! kubectl's flags for choosing a cluster and a user.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use clap::Args;
use clap::ValueHint::FilePath;
use kube::Config;
use kube::config::{
    AuthInfo, Cluster, Context, Kubeconfig, KubeconfigError, NamedAuthInfo, NamedCluster,
    NamedContext,
};

/// Time for a page of a long list from a busy API server.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Args, Default)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig [default: the files in $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE", value_hint = FilePath)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The API server
    #[arg(short, long, global = true, value_name = "URL")]
    server: Option<String>,
    /// A bearer token, in place of the user's credentials
    #[arg(long, global = true)]
    token: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, global = true, value_name = "GROUP")]
    as_group: Vec<String>,
    /// The certificates to trust
    #[arg(long, global = true, value_name = "FILE", value_hint = FilePath)]
    certificate_authority: Option<String>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE", value_hint = FilePath)]
    client_certificate: Option<String>,
    /// Its key
    #[arg(long, global = true, value_name = "FILE", value_hint = FilePath)]
    client_key: Option<String>,
    /// The name to expect in the server's certificate
    #[arg(long, global = true, value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Do not check the server's certificate
    #[arg(long, global = true, num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_name = "BOOL", hide_possible_values = true)]
    insecure_skip_tls_verify: Option<bool>,
    /// The deadline of each call, such as 5s or 1m [default: 20s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = timeout)]
    pub request_timeout: Option<Duration>,
    /// Where Picket's pods run [default: wherever they are found]
    #[arg(short, long, global = true, value_parser = crate::cli::object_name)]
    pub namespace: Option<String>,
}

/// To kubectl, 0 means no deadline. Here every call has one.
fn timeout(word: &str) -> Result<Duration, String> {
    let seconds = word.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into()));
    let with_unit = word.parse::<kube::core::Duration>().ok().filter(|it| !it.is_negative());
    let duration = seconds.or(with_unit.map(Duration::from));
    let duration = duration.ok_or("give a duration such as 5s or 1m")?;
    Ok(if duration.is_zero() { DEFAULT_TIMEOUT } else { duration })
}

impl Connection {
    pub fn deadline(&self) -> Duration {
        self.request_timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    pub fn config(&self) -> Result<Config> {
        let mut merged = Kubeconfig::default();
        for file in self.files() {
            // The rest of a parser's message quotes the file, with whatever keys are in it.
            let next = Kubeconfig::read_from(&file).and_then(|next| merged.merge(next));
            merged = next
                .map_err(|error| match error {
                    KubeconfigError::ReadConfig(cause, _) => anyhow!(cause),
                    other => anyhow!("{}", other.to_string().lines().next().unwrap_or_default()),
                })
                .with_context(|| format!("cannot use the kubeconfig {}", file.display()))?;
        }
        self.config_from(merged)
    }

    /// As with kubectl, only the file that the flag names has to exist.
    fn files(&self) -> Vec<PathBuf> {
        let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let files: Vec<_> = match (&self.kubeconfig, listed) {
            (Some(file), _) => return vec![file.clone()],
            (None, Some(list)) => env::split_paths(&list).collect(),
            (None, None) => env::home_dir().iter().map(|home| home.join(".kube/config")).collect(),
        };
        files.into_iter().filter(|file| file.exists()).collect()
    }

    fn config_from(&self, file: Kubeconfig) -> Result<Config> {
        let current = file.current_context.filter(|name| !name.is_empty());
        let contexts = file.contexts.into_iter().map(|it| (it.name, it.context));
        let context: Context = pick("context", self.context.clone().or(current), contexts)?;
        let clusters = file.clusters.into_iter().map(|it| (it.name, it.cluster));
        let cluster = pick("cluster", self.cluster.clone().or(Some(context.cluster)), clusters)?;
        let users = file.auth_infos.into_iter().map(|it| (it.name, it.auth_info));
        let user = pick("user", self.user.clone().or(context.user), users)?;

        let cluster = self.adjust_cluster(cluster)?;
        let is_plain = cluster.server.as_ref().is_some_and(|url| url.starts_with("http://"));
        let user = self.adjust_user(user, is_plain);
        let name = || "chosen".to_owned();
        let context = Context { cluster: name(), user: Some(name()), ..Default::default() };
        let (cluster, auth_info, context) = (Some(cluster), Some(user), Some(context));
        let mut config = Config::try_from(Kubeconfig {
            current_context: Some(name()),
            contexts: vec![NamedContext { name: name(), context, ..Default::default() }],
            clusters: vec![NamedCluster { name: name(), cluster, ..Default::default() }],
            auth_infos: vec![NamedAuthInfo { name: name(), auth_info, ..Default::default() }],
            ..Default::default()
        })
        .map_err(|error| anyhow!("{error}"))?;
        // A write must not be sent twice, and whoever runs this can try again.
        config.default_retry = false;
        Ok(config)
    }

    fn adjust_cluster(&self, mut cluster: Cluster) -> Result<Cluster> {
        let Some(server) = self.server.clone().or(cluster.server).filter(|it| !it.is_empty())
        else {
            bail!(
                "no kubeconfig names a cluster; set KUBECONFIG, or use --kubeconfig, --context or --server"
            );
        };
        cluster.server =
            Some(if server.contains("://") { server } else { format!("https://{server}") });
        if let Some(file) = &self.certificate_authority {
            cluster.certificate_authority = Some(file.clone());
            (cluster.certificate_authority_data, cluster.insecure_skip_tls_verify) = (None, None);
        }
        cluster.insecure_skip_tls_verify =
            self.insecure_skip_tls_verify.or(cluster.insecure_skip_tls_verify);
        cluster.tls_server_name = self.tls_server_name.clone().or(cluster.tls_server_name);
        Ok(cluster)
    }

    /// Like kubectl, this sends no credentials without TLS.
    fn adjust_user(&self, mut user: AuthInfo, is_plain: bool) -> AuthInfo {
        let impersonate = self.as_user.clone().or(user.impersonate.take());
        let groups = Some(self.as_group.clone()).filter(|groups| !groups.is_empty());
        let impersonate_groups = groups.or(user.impersonate_groups.take());
        if let Some(token) = &self.token {
            user = AuthInfo { token: Some(token.clone().into()), ..Default::default() };
        }
        if let Some(file) = &self.client_certificate {
            (user.client_certificate, user.client_certificate_data) = (Some(file.clone()), None);
        }
        if let Some(file) = &self.client_key {
            (user.client_key, user.client_key_data) = (Some(file.clone()), None);
        }
        let user = if is_plain { AuthInfo::default() } else { user };
        AuthInfo { impersonate, impersonate_groups, ..user }
    }
}

/// The entry of that name, or a blank one if none is named.
fn pick<T: Default>(
    kind: &str,
    name: Option<String>,
    mut entries: impl Iterator<Item = (String, Option<T>)>,
) -> Result<T> {
    let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(T::default()) };
    let entry = entries.find(|(its, _)| *its == name);
    let (_, entry) = entry.with_context(|| format!("the kubeconfig has no {kind} {name:?}"))?;
    Ok(entry.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::cli::Cli;

    const FILE: &str = "
current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}, {name: b, context: {cluster: b, user: b}}]
clusters: [{name: a, cluster: {server: 'https://a.example'}}, {name: b, cluster: {server: 'https://b.example'}}]
users: [{name: a, user: {username: a}}, {name: b, user: {username: b}}]
";

    fn config(file: &str, flags: &str) -> Result<Config> {
        let cli = Cli::try_parse_from(format!("picket status {flags}").split_whitespace())?;
        cli.connection.config_from(Kubeconfig::from_yaml(file)?)
    }

    #[test]
    fn a_flag_beats_the_context() {
        for (flags, server, user) in [
            ("", "https://a.example/", Some("a")),
            ("--context b", "https://b.example/", Some("b")),
            ("--cluster b", "https://b.example/", Some("a")),
            ("--user b", "https://a.example/", Some("b")),
            ("-s c.example:6443 --token t", "https://c.example:6443/", None),
            ("-s http://c.example", "http://c.example/", None),
        ] {
            let config = config(FILE, flags).unwrap();
            assert_eq!(config.cluster_url.to_string(), server, "{flags}");
            assert_eq!(config.auth_info.username.as_deref(), user, "{flags}");
        }
    }

    #[test]
    fn nothing_is_guessed() {
        for (file, flags, complaint) in [
            ("", "", "no kubeconfig names a cluster"),
            (FILE, "--context c", r#"no context "c""#),
            (FILE, "--cluster c", r#"no cluster "c""#),
            (FILE, "--user c", r#"no user "c""#),
        ] {
            let error = config(file, flags).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }

    #[test]
    fn every_call_has_a_deadline() {
        assert_eq!(timeout("7"), Ok(Duration::from_secs(7)));
        assert_eq!(timeout("1m"), Ok(Duration::from_secs(60)));
        assert_eq!(timeout("0"), Ok(DEFAULT_TIMEOUT));
        assert!(timeout("-1s").is_err() && timeout("soon").is_err());
    }
}
