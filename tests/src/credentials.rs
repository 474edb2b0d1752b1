//! The keys, tokens and kubeconfigs of one lab. They open nothing outside it.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::network::{API_ADDRESS, API_SERVICE};
use crate::{Network, Run, tool};

pub(crate) fn issue(folder: &Path, nodes: &[String]) -> Result<()> {
    fs::create_dir(folder)?;
    let openssl = |args: &str| {
        let mut openssl = tool::command("openssl");
        openssl.current_dir(folder).args(args.split(' ')).run()
    };
    let certificate = "req -x509 -days 365 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    openssl(&format!("{certificate} -subj /CN=lab-ca -keyout ca.key -out ca.crt"))?;
    // The nodes of a compact lab run API servers too.
    let nodes_names =
        [1, 2, 3].map(|it| format!("IP:{},", Network::Cluster.node_address(it))).concat();
    openssl(&format!(
        "{certificate} -subj /CN=lab -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
         -addext basicConstraints=CA:FALSE \
         -addext subjectAltName={nodes_names}IP:{API_ADDRESS},IP:{API_SERVICE},DNS:kubernetes.default.svc"
    ))?;
    openssl("ecparam -genkey -noout -name prime256v1 -out accounts.key")?;

    let admin = ("admin", "admin".to_owned(), "system:masters");
    let kubelets = (nodes.iter()).map(|it| (&**it, format!("system:node:{it}"), "system:nodes"));
    let mut tokens = String::new();
    for (name, user, group) in kubelets.chain([admin]) {
        let token = openssl("rand -hex 16")?;
        let token = token.trim();
        writeln!(tokens, "{token},{user},{user},{group}")?;
        fs::write(folder.join(format!("{name}.kubeconfig")), kubeconfig(token))?;
    }
    Ok(fs::write(folder.join("tokens.csv"), tokens)?)
}

fn kubeconfig(token: &str) -> String {
    let cluster = json!({
        "server": format!("https://{API_ADDRESS}:6443"),
        "certificate-authority": "ca.crt",
    });
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{ "name": "lab", "cluster": cluster }],
        "users": [{ "name": "lab", "user": { "token": token } }],
        "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab" } }],
    })
    .to_string()
}
