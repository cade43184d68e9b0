//! Finds the programs that the lab runs, and fetches them from conda-forge on first use.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use rattler_package_streaming::{read::stream_tar_bz2, seek::stream_conda_content};
use sha2::{Digest, Sha256};
use tokio::task::spawn_blocking;

use crate::lab::install_tls_provider;

/// A pinned build from conda-forge, and the programs to take from it.
#[derive(Clone, Copy)]
pub struct Package {
    pub file: &'static str,
    pub sha256: &'static str,
    pub programs: &'static [&'static str],
}

impl Package {
    /// The folder with its programs, fetched on first use.
    pub async fn fetch(self) -> Result<PathBuf> {
        Cache::of_user()?.get(self).await
    }

    fn is_in(self, folder: &Path) -> bool {
        self.programs.iter().all(|program| folder.join(program).exists())
    }
}

const SERVERS: &[&str] = &["kube-apiserver", "kube-controller-manager"];
const NODE: &[&str] = &["kubelet", "kube-proxy"];
const CLIENT: &[&str] = &["kubectl"];

const ETCD: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    programs: &["etcd"],
};

/// Newest first.
const HELM: [(&str, Package); 2] = [
    (
        "4",
        Package {
            file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
            sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
            programs: &["helm"],
        },
    ),
    (
        "3",
        Package {
            file: "kubernetes-helm-3.19.0-h519d9b9_0.conda",
            sha256: "fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899",
            programs: &["helm"],
        },
    ),
];

/// Each version with its server, client and node package, newest first.
const KUBERNETES: [(&str, [Package; 3]); 2] = [
    (
        "1.34",
        [
            Package {
                file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
                sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
                programs: SERVERS,
            },
            Package {
                file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
                sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
                programs: CLIENT,
            },
            Package {
                file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
                sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
                programs: NODE,
            },
        ],
    ),
    (
        "1.30",
        [
            Package {
                file: "kubernetes-server-1.30.3-haa56f51_0.conda",
                sha256: "f56586392571c56af013cdf364167ae8dc7d7ab93acc06bab90d5133f62a60f6",
                programs: SERVERS,
            },
            Package {
                file: "kubernetes-client-1.30.3-haa56f51_0.conda",
                sha256: "88b0ac855600f255ae60a4c58a11ceee2258e520e3f9d2a90dead86ffe89f1a5",
                programs: CLIENT,
            },
            Package {
                file: "kubernetes-node-1.30.3-haa56f51_0.conda",
                sha256: "f68ae0e802d5db2bdbdb46b512a7b64fcf3eac339c10330ce77e48ec2581595e",
                programs: NODE,
            },
        ],
    ),
];

const OWN_PROGRAMS: &str = "set BALLAST_LAB_BIN to a folder with your own programs";

pub(crate) struct Programs {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    pub controller_manager: PathBuf,
    pub kubectl: PathBuf,
}

impl Programs {
    pub(crate) async fn find() -> Result<Self> {
        let [server, client, _] = chosen("BALLAST_LAB_KUBERNETES", &KUBERNETES)?;
        let (etcd, api_server, kubectl) =
            tokio::try_join!(program(ETCD, "etcd"), program(server, "kube-apiserver"), program(client, "kubectl"))?;
        Ok(Self { etcd, api_server, kubectl, controller_manager: program(server, "kube-controller-manager").await? })
    }
}

pub(crate) struct NodePrograms {
    pub kubelet: PathBuf,
    pub proxy: PathBuf,
    pub scheduler: PathBuf,
}

impl NodePrograms {
    pub(crate) async fn find() -> Result<Self> {
        let [server, _, node] = chosen("BALLAST_LAB_KUBERNETES", &KUBERNETES)?;
        let scheduler = program(Package { programs: &["kube-scheduler"], ..server }, "kube-scheduler");
        let (scheduler, kubelet) = tokio::try_join!(scheduler, program(node, "kubelet"))?;
        Ok(Self { kubelet, scheduler, proxy: program(node, "kube-proxy").await? })
    }
}

/// Helm, fetched on first use. It needs no lab, so it also serves for `helm template`.
pub async fn helm() -> Result<PathBuf> {
    program(chosen("BALLAST_LAB_HELM", &HELM)?, "helm").await
}

/// The version that the variable asks for, or else the first.
fn chosen<T: Copy>(variable: &str, offers: &[(&str, T)]) -> Result<T> {
    let wanted = std::env::var(variable).unwrap_or_default();
    let offer = offers.iter().find(|(version, _)| wanted.is_empty() || *version == wanted);
    let versions: Vec<_> = offers.iter().map(|(version, _)| *version).collect();
    Ok(offer.with_context(|| format!("{variable} is {wanted:?}; the lab has {}", versions.join(" and ")))?.1)
}

async fn program(package: Package, name: &str) -> Result<PathBuf> {
    let folder = match folder_in("BALLAST_LAB_BIN") {
        Some(folder) => folder,
        None => package.fetch().await?,
    };
    let path = std::path::absolute(folder.join(name))?;
    ensure!(path.is_file(), "{} is missing", path.display());
    Ok(path)
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// One folder for each package. A program gets there by a rename, so it is either whole or absent.
pub(crate) struct Cache {
    pub root: PathBuf,
    pub source: reqwest::Url,
    pub progress: MultiProgress,
}

impl Cache {
    fn of_user() -> Result<Self> {
        static PROGRESS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
        ensure!((OS, ARCH) == ("linux", "x86_64"), "the lab has no pinned builds for {OS} on {ARCH}; {OWN_PROGRAMS}");
        install_tls_provider();
        let root = folder_in("BALLAST_LAB_CACHE")
            .or_else(|| Some(folder_in("XDG_CACHE_HOME")?.join("ballast/lab")))
            .or_else(|| Some(std::env::home_dir()?.join(".cache/ballast/lab")))
            .context("there is no home folder; set BALLAST_LAB_CACHE")?;
        let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(root.clone()));
        Ok(Self { root, source: channel.platform_url(Subdir::Linux64), progress: PROGRESS.clone() })
    }

    pub(crate) async fn get(&self, package: Package) -> Result<PathBuf> {
        let name = package.file.trim_end_matches(".conda").trim_end_matches(".tar.bz2");
        let folder = self.root.join(name);
        if !package.is_in(&folder) {
            self.install(package, name, &folder).await.with_context(|| {
                format!("cannot install {name} in {}; to do without, {OWN_PROGRAMS}", self.root.display())
            })?;
        }
        Ok(folder)
    }

    async fn install(&self, package: Package, name: &str, folder: &Path) -> Result<()> {
        fs::create_dir_all(&self.root)?;
        let lock = File::create(self.root.join(format!(".{name}.lock")))?;
        let _lock = spawn_blocking(move || lock.lock().map(|()| lock)).await??;
        if package.is_in(folder) {
            return Ok(());
        }

        let staging = self.root.join(format!(".{name}.partial"));
        if staging.exists() {
            fs::remove_dir_all(&staging)?;
        }
        fs::create_dir(&staging)?;
        let bar = self.progress.add(ProgressBar::no_length().with_finish(ProgressFinish::AndClear));
        bar.set_style(ProgressStyle::with_template("Installing {msg:36} {bar:24} {bytes}/{total_bytes}")?);
        bar.set_message(name.to_owned());
        self.download(package, &staging.join(package.file), &bar).await?;

        let folder = folder.to_owned();
        spawn_blocking(move || {
            unpack(package, &staging)?;
            fs::create_dir_all(&folder)?;
            package.programs.iter().try_for_each(|program| fs::rename(staging.join(program), folder.join(program)))?;
            Ok(fs::remove_dir(staging)?)
        })
        .await?
    }

    async fn download(&self, package: Package, to: &Path, bar: &ProgressBar) -> Result<()> {
        let client = reqwest::Client::builder().read_timeout(Duration::from_secs(120)).build()?;
        let mut response = client.get(self.source.join(package.file)?).send().await?.error_for_status()?;
        if let Some(length) = response.content_length() {
            bar.set_length(length);
        }
        let (mut file, mut digest) = (File::create(to)?, Sha256::new());
        while let Some(chunk) = response.chunk().await? {
            file.write_all(&chunk)?;
            digest.update(&chunk);
            bar.inc(chunk.len() as u64);
        }
        let found = hex::encode(digest.finalize());
        ensure!(found == package.sha256, "its SHA-256 is {found}, not the pinned {}", package.sha256);
        Ok(())
    }
}

/// Replaces the archive in `folder` by the programs that the lab needs from it.
fn unpack(package: Package, folder: &Path) -> Result<()> {
    let path = folder.join(package.file);
    let file = BufReader::new(File::open(&path)?);
    let tar: Box<dyn Read> = if package.file.ends_with(".conda") {
        Box::new(stream_conda_content(file)?.into_inner())
    } else {
        Box::new(stream_tar_bz2(file).into_inner())
    };
    let mut missing = package.programs.to_vec();
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let inside = entry.path()?.into_owned();
        if let Some(index) = missing.iter().position(|program| inside == Path::new("bin").join(program)) {
            let program = folder.join(missing.swap_remove(index));
            entry.unpack(&program)?;
            File::open(program)?.sync_all()?;
        }
        if missing.is_empty() {
            return Ok(fs::remove_file(path)?);
        }
    }
    bail!("the package has no {}", missing.join(" or "))
}
