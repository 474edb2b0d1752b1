//! An image of one layer, in the archive format of `docker save`.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

/// An image whose archive depends on nothing but its name and content.
pub struct Image {
    name: String,
    entries: BTreeMap<String, Entry>,
    entrypoint: Vec<String>,
}

enum Entry {
    Program(Vec<u8>),
    Symlink(String),
}

impl Image {
    /// An empty image. The name must have a tag.
    pub fn new(name: &str) -> Result<Self> {
        let tagged = name.rsplit_once(':').is_some_and(|(repository, tag)| {
            !repository.is_empty() && !tag.is_empty() && !tag.contains('/')
        });
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-:/".contains(c);
        ensure!(
            tagged && name.chars().all(plain),
            "{name:?} is no image name: write it as REPOSITORY:TAG"
        );
        Ok(Self { name: name.to_owned(), entries: BTreeMap::new(), entrypoint: Vec::new() })
    }

    /// Puts the file at `source` in the image's root folder, as an executable.
    pub fn add_program(&mut self, name: &str, source: &Path) -> Result<()> {
        let content =
            fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
        self.entries.insert(name.into(), Entry::Program(content));
        Ok(())
    }

    /// Puts a symbolic link in the image's root folder.
    pub fn add_symlink(&mut self, name: &str, target: &str) {
        self.entries.insert(name.into(), Entry::Symlink(target.into()));
    }

    /// Sets what a container runs when it names no command.
    pub fn set_entrypoint(&mut self, command: &[&str]) {
        self.entrypoint = command.iter().map(|&word| word.to_owned()).collect();
    }

    /// Writes the archive, and the folders that lead to it.
    pub fn save(&self, path: &Path) -> Result<()> {
        let archive = self.archive()?;
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(path, archive))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn archive(&self) -> io::Result<Vec<u8>> {
        let layer = self.layer()?;
        let layer_digest = sha256(&layer);
        let config = json!({
            "architecture": architecture(),
            "os": "linux",
            "config": { "Entrypoint": self.entrypoint },
            "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{layer_digest}")] },
        })
        .to_string();
        let layer_file = format!("{layer_digest}.tar");
        let config_file = format!("{}.json", sha256(config.as_bytes()));
        let manifest =
            json!([{ "Config": config_file, "RepoTags": [self.name], "Layers": [layer_file] }])
                .to_string();

        let mut archive = Builder::new(Vec::new());
        for (name, content) in [
            ("manifest.json", manifest.as_bytes()),
            (&config_file, config.as_bytes()),
            (&layer_file, &layer),
        ] {
            let mut header = header(EntryType::Regular, 0o644, content);
            archive.append_data(&mut header, name, content)?;
        }
        archive.into_inner()
    }

    fn layer(&self) -> io::Result<Vec<u8>> {
        let mut layer = Builder::new(Vec::new());
        for (name, entry) in &self.entries {
            match entry {
                Entry::Program(content) => {
                    let mut header = header(EntryType::Regular, 0o755, content);
                    layer.append_data(&mut header, name, content.as_slice())?;
                }
                Entry::Symlink(target) => {
                    layer.append_link(&mut header(EntryType::Symlink, 0o777, &[]), name, target)?;
                }
            }
        }
        layer.into_inner()
    }
}

fn header(kind: EntryType, mode: u32, content: &[u8]) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(content.len() as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

fn sha256(content: &[u8]) -> String {
    let digest = Sha256::digest(content);
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Images name architectures as Go does.
fn architecture() -> &'static str {
    match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        same => same,
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use serde_json::Value;

    use super::*;

    fn image(programs: &[&str]) -> Image {
        let mut image = Image::new("picket:1").unwrap();
        for &name in programs {
            image.entries.insert(name.into(), Entry::Program(name.into()));
        }
        image
    }

    fn unpack(archive: &[u8]) -> BTreeMap<String, Vec<u8>> {
        let mut files = BTreeMap::new();
        for entry in tar::Archive::new(archive).entries().unwrap() {
            let mut entry = entry.unwrap();
            let mut content = Vec::new();
            entry.read_to_end(&mut content).unwrap();
            files.insert(entry.path().unwrap().display().to_string(), content);
        }
        files
    }

    #[test]
    fn the_archive_depends_on_the_content_alone() {
        let archive = |programs| image(programs).archive().unwrap();
        assert_eq!(archive(&["a", "b"]), archive(&["b", "a"]));
        assert_ne!(archive(&["a", "b"]), archive(&["a", "c"]));
    }

    #[test]
    fn the_manifest_leads_to_the_programs() {
        let files = unpack(&image(&["agent"]).archive().unwrap());
        let parse = |name: &str| serde_json::from_slice::<Value>(&files[name]).unwrap();
        let manifest = &parse("manifest.json")[0];
        let config = parse(manifest["Config"].as_str().unwrap());
        let layer = &files[manifest["Layers"][0].as_str().unwrap()];

        assert_eq!(manifest["RepoTags"], json!(["picket:1"]));
        assert_eq!(config["rootfs"]["diff_ids"], json!([format!("sha256:{}", sha256(layer))]));
        assert_eq!(unpack(layer)["agent"], b"agent");
    }

    #[test]
    fn a_name_needs_a_tag() {
        assert!(Image::new("registry.example:5000/picket:1.2").is_ok());
        for name in ["picket", "picket:", ":1", "a b:1", "example:5000/picket"] {
            assert!(Image::new(name).is_err(), "{name}");
        }
    }
}
