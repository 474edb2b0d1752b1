//! Shell completion: a script for the binary, and answers for kubectl's own completion.

use std::time::Duration;

use anyhow::Result;
use clap::{Arg, Command, CommandFactory, FromArgMatches, ValueHint};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::PartialObjectMeta;

use crate::api::Server;
use crate::cli::Cli;
use crate::kubeconfig::Connection;
use crate::page::Page;
use crate::terminal;

/// kubectl runs the program of this name with the words so far. It is a link to this one.
pub const PROGRAM: &str = "kubectl_complete-picket";
/// Nobody waits longer after a Tab.
const PATIENCE: Duration = Duration::from_secs(2);
/// The last line tells kubectl whether the shell may offer file names.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";

pub fn script(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "kubectl-picket", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

#[derive(Debug, PartialEq)]
enum Next {
    Words(Vec<String>),
    Node,
    File,
}

pub async fn answer_kubectl(mut words: Vec<String>) -> Result<()> {
    let begun = words.pop().unwrap_or_default();
    let (offers, directive) = match next(&words, &begun) {
        Next::Words(offers) => (offers, NO_FILES),
        Next::Node => (nodes(&words).await.unwrap_or_default(), NO_FILES),
        Next::File => (Vec::new(), FILES),
    };
    let mut page = Page::default();
    offers.iter().filter(|it| it.starts_with(&begun)).for_each(|offer| page.line(offer));
    page.line(directive);
    terminal::print(page.text())
}

fn next(words: &[String], begun: &str) -> Next {
    let mut root = Cli::command();
    root.build();
    let (mut command, mut positionals, mut awaited) = (&root, 0, None);
    for word in words {
        if awaited.take().is_some() {
            continue;
        } else if word.starts_with('-') {
            awaited = flag_with_value(command, word);
        } else if let Some(verb) = command.find_subcommand(word) {
            command = verb;
        } else {
            positionals += 1;
        }
    }
    let is_open = |arg: &&Arg| positionals == 0 || arg.get_id() == "nodes";
    match awaited.or(command.get_positionals().find(is_open)) {
        _ if awaited.is_none() && begun.starts_with('-') => {
            let flags = command.get_arguments().filter_map(Arg::get_long);
            Next::Words(flags.map(|flag| format!("--{flag}")).collect())
        }
        Some(arg) if arg.get_id().as_str().starts_with("node") => Next::Node,
        Some(arg) if arg.get_value_hint() == ValueHint::FilePath => Next::File,
        Some(arg) => {
            Next::Words(arg.get_possible_values().iter().map(|it| it.get_name().into()).collect())
        }
        None => Next::Words(command.get_subcommands().map(|it| it.get_name().into()).collect()),
    }
}

fn flag_with_value<'c>(command: &'c Command, word: &str) -> Option<&'c Arg> {
    command.get_opts().filter(|arg| !arg.is_require_equals_set()).find(|arg| {
        arg.get_long().is_some_and(|long| word == format!("--{long}"))
            || arg.get_short().is_some_and(|short| word == format!("-{short}"))
    })
}

/// From the cluster that the flags so far choose.
async fn nodes(words: &[String]) -> Result<Vec<String>> {
    let parser = Cli::command().no_binary_name(true).ignore_errors(true);
    let mut connection = Connection::from_arg_matches(&parser.try_get_matches_from(words)?)?;
    connection.request_timeout = Some(PATIENCE);
    let server = Server::connect(&connection)?;
    let nodes: Vec<PartialObjectMeta<Node>> = server.list(ListParams::default()).await?;
    Ok(nodes.iter().map(ResourceExt::name_any).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(line: &str, begun: &str) -> Next {
        next(&Vec::from_iter(line.split_whitespace().map(str::to_owned)), begun)
    }

    #[test]
    fn each_place_has_its_own_offers() {
        for (line, begun, offer) in [
            ("", "", "what-if"),
            ("--context fence", "", "status"),
            ("release", "--", "--even-if-alive"),
            ("status", "-", "--context"),
            ("status -o", "", "json"),
            ("completion", "", "zsh"),
        ] {
            let Next::Words(offers) = after(line, begun) else { panic!("no words after {line}") };
            assert!(offers.iter().any(|it| it == offer), "{line}: {offers:?}");
        }
        for line in ["fence --yes", "explain -n picket", "what-if n1"] {
            assert_eq!(after(line, ""), Next::Node, "{line}");
        }
        assert_eq!(after("fence n1", ""), Next::Words(Vec::new()));
        assert_eq!(after("status --kubeconfig", ""), Next::File);
    }
}
