use std::{env, error::Error, fs, path::Path};

/// The messages that `-o json` prints.
const PRINTED: &str = "Workload Counts Stage Target Transition Cluster Forecast Effect Cause Difference ObjectId";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=ballast");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true);
    compiler.open_files(["ballast/v1alpha1/link.proto", "ballast/v1alpha1/operator.proto"])?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    let mut builder = tonic_prost_build::configure()
        .btree_map(".")
        .codec_path("crate::codec::Codec")
        .skip_debug([".ballast.v1alpha1.Secret", ".ballast.v1alpha1.JoinRequest"]);
    for message in PRINTED.split(' ') {
        let derive = r#"#[derive(serde::Serialize)] #[serde(rename_all = "camelCase")]"#;
        builder = builder.message_attribute(format!(".ballast.v1alpha1.{message}"), derive);
    }
    Ok(builder.compile_fds(compiler.file_descriptor_set())?)
}
