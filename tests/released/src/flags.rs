//! What a program's `--help` offers.

use std::process::Command;

use crate::Names;

/// Its verbs and flags, each after the verbs that lead to it, with the flags' variables and values.
pub fn flags(program: &str) -> Names {
    of_verb(program, &[])
}

fn of_verb(program: &str, verbs: &[&str]) -> Names {
    // A verb that passes its words on to another tool would pass `--help` on too.
    let mut help = Command::new(program);
    match verbs {
        [] => help.arg("--help"),
        _ => help.arg("help").args(verbs),
    };
    let output = help.env_clear().output().expect(program);
    assert!(output.status.success(), "{help:?}: {output:?}");
    let text = String::from_utf8_lossy(&output.stdout);

    let mut names = options(&text);
    let lines = text.lines().skip_while(|line| *line != "Commands:").skip(1);
    for line in lines.take_while(|line| !line.is_empty()) {
        let spellings = spellings(line);
        let Some(&verb) = spellings.first().filter(|verb| **verb != "help") else { continue };
        let inner = of_verb(program, &[verbs, &[verb]].concat());
        names.extend(inner.iter().map(|name| format!("{verb} {name}")));
        names.extend(spellings.into_iter().map(str::to_owned));
    }
    names
}

/// `-o` and `--output`, from `  -o, --output <FORMAT>  The format`.
fn spellings(line: &str) -> Vec<&str> {
    let head = line.trim_start().split("  ").next().unwrap_or_default();
    head.split(", ").filter_map(|it| it.split([' ', '.', '[']).next()).collect()
}

fn options(help: &str) -> Names {
    let (mut names, mut subject) = (Names::new(), "");
    for line in help.lines() {
        let text = line.trim_start();
        // Descriptions that have a line of their own are indented further.
        if (1..=6).contains(&(line.len() - text.len())) && text.starts_with(['-', '<', '[']) {
            let spellings = spellings(line);
            subject = spellings.last().filter(|it| it.starts_with('-')).unwrap_or(&"ARGUMENT");
            names
                .extend(spellings.iter().filter(|it| it.starts_with('-')).map(|it| it.to_string()));
        }
        let between = |start, end| Some(text.split_once(start)?.1.split_once(end)?.0);
        names.extend(between("[env: ", '=').map(|variable| format!("{subject} ${variable}")));
        let listed = between("[possible values: ", ']').into_iter().flat_map(|it| it.split(", "));
        let described = text.strip_prefix("- ").and_then(|it| it.split(':').next());
        names.extend(listed.chain(described).map(|value| format!("{subject} {value}")));
    }
    names
}
