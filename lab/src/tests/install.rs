use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use indicatif::{MultiProgress, ProgressDrawTarget};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;
use crate::install::{Cache, Package};
use crate::listener::Listener;

/// Two empty files, `bin/wanted` and `bin/unwanted`.
const ARCHIVE: &[u8] = include_bytes!("tool-1.tar.bz2");

fn channel(downloads: Arc<AtomicUsize>) -> Result<Listener> {
    Listener::start(&tokio::runtime::Handle::current(), move |mut stream| {
        downloads.fetch_add(1, Ordering::Relaxed);
        async move {
            let mut request = BufReader::new(&mut stream).lines();
            while request.next_line().await?.is_some_and(|line| !line.is_empty()) {}
            Ok(stream.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", ARCHIVE].concat()).await?)
        }
    })
}

#[tokio::test]
async fn a_package_is_checked_and_installed_once_even_after_a_failed_attempt() -> Result<()> {
    crate::lab::install_tls_provider();
    let (root, downloads) = (tempfile::tempdir()?, Arc::new(AtomicUsize::new(0)));
    let channel = channel(downloads.clone())?;
    let cache = Cache {
        root: root.path().to_owned(),
        source: format!("http://{}/", channel.address).parse()?,
        progress: MultiProgress::with_draw_target(ProgressDrawTarget::hidden()),
    };
    let sha256 = hex::encode(Sha256::digest(ARCHIVE)).leak();
    let package = Package { file: "tool-1.tar.bz2", sha256, programs: &["wanted"] };

    let refusal = cache.get(Package { sha256: "00", ..package }).await.unwrap_err();
    assert!(format!("{refusal:#}").contains("not the pinned 00"), "{refusal:#}");
    assert!(!root.path().join("tool-1").exists());

    let (folder, _) = tokio::try_join!(cache.get(package), cache.get(package))?;
    let files: Vec<_> = std::fs::read_dir(folder)?.flatten().map(|file| file.file_name()).collect();
    assert_eq!(files, ["wanted"]);
    assert_eq!(downloads.load(Ordering::Relaxed), 2);
    Ok(())
}
