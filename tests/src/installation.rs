//! What Picket ships under `deploy`, and the pages of the manual that install and remove it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{Lab, Run, tool};

pub const CHART: &str = "deploy/helm/picket";

/// The full path of a file of the checkout.
pub fn shipped(path: &str) -> PathBuf {
    picket_image::checkout().join(path)
}

/// Every file below a folder, in order.
pub fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        files.extend(if path.is_dir() { files_below(&path)? } else { vec![path] });
    }
    files.sort();
    Ok(files)
}

/// The documents of a YAML stream.
pub fn documents(yaml: &str) -> Result<Vec<Value>> {
    // The tests of the alerts use two anchors over a hundred times.
    let budget = serde_saphyr::budget! { enforce_alias_anchor_ratio: false };
    let options = serde_saphyr::options! { budget: budget };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(yaml, options)?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

pub fn documents_in(file: &Path) -> Result<Vec<Value>> {
    let read = || documents(&fs::read_to_string(file)?);
    read().with_context(|| format!("cannot read {}", file.display()))
}

/// What Helm makes of a chart with this values file. It needs no cluster.
pub fn render_chart(chart: &Path, values: &str) -> Result<String> {
    let mut helm = tool::command("helm");
    helm.args(["template", "picket", "--namespace", crate::PICKET_NAMESPACE]).arg(chart);
    helm.args(["--kube-version", "1.34.0", "--values", "-"]);
    Ok(String::from_utf8(helm.pipe(values.as_bytes())?)?)
}

/// As [`render_chart`], for Picket's.
pub fn render(values: &str) -> Result<String> {
    render_chart(&shipped(CHART), values)
}

/// What kustomize makes of a folder. It needs no cluster.
pub fn kustomize(folder: &Path) -> Result<String> {
    tool::command("kubectl").arg("kustomize").arg(folder).run()
}

/// The status and the message that the shipped health check would have Argo CD show for an object.
pub fn argo_cd_health(object: &Value) -> Result<(String, String)> {
    let kind = object["kind"].as_str().context("the object has no kind")?;
    let settings = documents_in(&shipped("deploy/examples/argocd/health.yaml"))?;
    let check = &settings[0]["data"][format!("resource.customizations.health.picket.dev_{kind}")];
    let check = check.as_str().with_context(|| format!("there is no health check for {kind}"))?;
    // Argo CD leaves most of Lua's libraries out.
    let program = format!(
        "local check = setfenv(function()\n{check}\nend, {{obj = {}, ipairs = ipairs}})
         local health = check()
         io.write(health.status, ' ', health.message)",
        lua(object)
    );
    let output = String::from_utf8(tool::command("lua5.1").arg("-").pipe(program.as_bytes())?)?;
    let (status, message) = output.split_once(' ').context("the check printed no verdict")?;
    Ok((status.to_owned(), message.to_owned()))
}

fn lua(value: &Value) -> String {
    let table = |fields: Vec<String>| format!("{{{}}}", fields.join(", "));
    match value {
        Value::Null => "nil".to_owned(),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => {
            table(fields.iter().map(|(key, value)| format!("[{key:?}] = {}", lua(value))).collect())
        }
        scalar => scalar.to_string(),
    }
}

/// The shell blocks under one heading of a page in `docs`. There is at least one.
pub fn commands(page: &str, heading: &str) -> Result<Vec<String>> {
    let text = fs::read_to_string(shipped(&format!("docs/{page}.md")))?;
    let section = text.split("\n## ").find_map(|it| it.strip_prefix(&format!("{heading}\n")));
    let section = section.with_context(|| format!("{page}.md has no section {heading:?}"))?;
    let blocks = section.split("```sh\n").skip(1).filter_map(|it| it.split_once("```"));
    let blocks: Vec<_> = blocks.map(|(block, _)| block.to_owned()).collect();
    ensure!(!blocks.is_empty(), "{heading:?} in {page}.md has no commands");
    Ok(blocks)
}

impl Lab {
    /// Runs a script as the administrator, in the root of the checkout, up to its first failure.
    pub fn shell(&self, script: &str) -> Result<String> {
        let mut shell = self.admin_command("bash")?;
        let output = shell.current_dir(picket_image::checkout()).args(["-ec", script]).run()?;
        eprint!("{script}\n{output}");
        Ok(output)
    }

    /// Runs the commands under one heading of a page in `docs`, word for word.
    pub fn follow(&self, page: &str, heading: &str) -> Result<()> {
        commands(page, heading)?.iter().try_for_each(|block| self.shell(block).map(drop))
    }

    /// Stands in for a push to a registry: puts Picket's image on every node, under this name.
    pub fn load_picket_image(&self, name: &str) -> Result<()> {
        let archive = tempfile::NamedTempFile::new()?;
        picket_image::picket(name)?.save(archive.path())?;
        self.load_image(archive.path())
    }

    pub(crate) fn load_image(&self, archive: &Path) -> Result<()> {
        let archive = fs::read(archive)?;
        for node in self.nodes() {
            let mut ctr = self.command_on(&node, "ctr")?;
            ctr.args(["--namespace", "k8s.io", "images", "import", "-"]).pipe(&archive)?;
        }
        Ok(())
    }
}
