//! Container images, put together from local files.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::isolation::on_path;

pub(super) const PAUSE: &str = "pause:lab";

/// An archive in the form that `docker save` writes.
pub struct Image {
    pub(super) archive: PathBuf,
}

impl Image {
    /// An image of one layer, the folder `root`, written beside that. `config` holds `Entrypoint`, `User` and such.
    pub fn pack(name: &str, root: &Path, config: Value) -> Result<Self> {
        let mut layer = tar::Builder::new(Vec::new());
        layer.follow_symlinks(false);
        layer.sparse(false);
        layer.append_dir_all(".", root).with_context(|| format!("cannot pack {}", root.display()))?;
        let layer = layer.into_inner()?;

        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let rootfs = json!({"type": "layers", "diff_ids": [format!("sha256:{}", hex::encode(Sha256::digest(&layer)))]});
        let config = json!({"os": "linux", "architecture": architecture, "config": config, "rootfs": rootfs});
        let manifest = json!([{"RepoTags": [name], "Config": "config.json", "Layers": ["layer.tar"]}]);

        let archive = root.with_added_extension("tar");
        let mut builder = tar::Builder::new(File::create(&archive)?);
        let [manifest, config] = [manifest, config].map(|json| json.to_string().into_bytes());
        for (path, content) in [("manifest.json", manifest), ("config.json", config), ("layer.tar", layer)] {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            builder.append_data(&mut header, path, &content[..])?;
        }
        builder.finish()?;
        Ok(Self { archive })
    }

    /// Puts a shell and its usual tools in `root/bin`. This machine's BusyBox must be a static one.
    pub fn add_busybox(root: &Path) -> Result<()> {
        let (busybox, bin) = (on_path("busybox")?, root.join("bin"));
        fs::create_dir_all(&bin)?;
        fs::copy(&busybox, bin.join("busybox"))?;
        let listed = Command::new(busybox).arg("--list").output()?;
        ensure!(listed.status.success(), "`busybox --list` failed");
        for tool in String::from_utf8(listed.stdout)?.lines().filter(|tool| *tool != "busybox") {
            symlink("busybox", bin.join(tool))?;
        }
        Ok(())
    }

    /// What holds a pod's namespaces open.
    pub(super) fn pause(folder: &Path) -> Result<Self> {
        let root = folder.join("pause");
        Self::add_busybox(&root)?;
        Self::pack(PAUSE, &root, json!({"Entrypoint": ["/bin/sleep", "inf"]}))
    }
}
