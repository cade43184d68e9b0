use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;

/// Makes the test below, run as a child, keep its lab and wait to be killed.
const AWAIT_DEATH: &str = "BALLAST_LAB_TEST_AWAITS_DEATH";

/// The processes that name the folder or work in it. A zombie does neither.
fn processes_of(folder: &Path) -> Result<Vec<String>> {
    let processes = std::fs::read_dir("/proc")?.flatten().filter_map(|process| {
        let command = std::fs::read_to_string(process.path().join("cmdline")).ok()?;
        let works_in = process.path().join("cwd").read_link().ok()?;
        format!("{command} {}", works_in.display()).contains(folder.to_str()?).then_some(command)
    });
    Ok(processes.collect())
}

async fn nothing_is_left_of(folder: &Path) -> Result<()> {
    eventually("the lab to vanish", || async {
        Ok((processes_of(folder)?.is_empty() && !folder.exists()).then_some(()))
    })
    .await
}

#[tokio::test]
async fn a_dropped_lab_leaves_nothing() -> Result<()> {
    let lab = Lab::start_with(vec![ClusterSpec::new("hub").bare()]).await?;
    let folder = lab.dir().to_owned();
    let frozen = lab.spawn("frozen", Command::new("sleep").arg("600").current_dir(&folder))?;
    frozen.freeze()?;
    assert!(frozen.resident_bytes()? > 0);
    if std::env::var_os(AWAIT_DEATH).is_some() {
        println!("\nlab in {}", folder.display());
        std::future::pending::<()>().await;
    }

    drop(lab);
    nothing_is_left_of(&folder).await
}

#[tokio::test]
async fn a_lab_whose_owner_is_killed_leaves_nothing() -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--exact", "--nocapture", "tests::cleanup::a_dropped_lab_leaves_nothing"]).env(AWAIT_DEATH, "1");
    let owner = lab().await.spawn("owner", command)?;
    let folder = eventually("the owner's lab", || async {
        owner.ensure_running()?;
        Ok(owner.log().lines().find_map(|line| line.strip_prefix("lab in ").map(PathBuf::from)))
    })
    .await?;
    // etcd, the API server, the frozen program and the watchdog's sweeper.
    assert_eq!(processes_of(&folder)?.len(), 4);

    owner.kill()?;
    nothing_is_left_of(&folder).await
}
