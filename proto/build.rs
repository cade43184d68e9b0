fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=ballast");
    let files = protox::compile(["ballast/v1alpha1/link.proto"], ["."])?;
    tonic_prost_build::configure()
        .btree_map(".")
        .skip_debug([".ballast.v1alpha1.Secret", ".ballast.v1alpha1.JoinRequest"])
        .compile_fds(files)?;
    Ok(())
}
