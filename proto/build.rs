use std::{collections::BTreeSet, env, error::Error, fs, path::PathBuf};

use protox::prost_reflect::{Kind, MessageDescriptor};

/// The messages that `-o json` prints.
const PRINTED: &str = "Workload Counts Stage Target Transition Cluster Forecast Effect Cause Difference ObjectId";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=ballast");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true);
    compiler.open_files(["ballast/v1alpha1/link.proto", "ballast/v1alpha1/operator.proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    for (file, read) in [("agent.txt", "ballast.v1alpha1.FromHub"), ("hub.txt", "ballast.v1alpha1.FromAgent")] {
        let mut names = BTreeSet::new();
        list_capabilities(&compiler.descriptor_pool().get_message_by_name(read).ok_or(read)?, &mut names);
        fs::write(out.join(file), Vec::from_iter(names).join("\n").replace("ballast.v1alpha1.", ""))?;
    }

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

/// Every field and enum value that the message can hold, at any depth.
fn list_capabilities(message: &MessageDescriptor, names: &mut BTreeSet<String>) {
    for field in message.fields() {
        if !names.insert(field.full_name().into()) {
            continue;
        }
        match field.kind() {
            Kind::Message(inner) if inner.is_map_entry() => {
                assert_eq!(inner.map_entry_value_field().kind(), Kind::String, "no map is searched for capabilities");
            }
            Kind::Message(inner) => list_capabilities(&inner, names),
            Kind::Enum(choices) => names.extend(choices.values().map(|value| value.full_name().into())),
            _ => {}
        }
    }
}
