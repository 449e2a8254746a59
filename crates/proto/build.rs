//! Generates the stubs with protox, so that no `protoc` is needed.

// `proto` is a link to the workspace's folder, which `cargo package` follows.
const ROOT: &str = "proto";
const FILES: [&str; 8] = [
    "taskraft/admin/v1/admin.proto",
    "taskraft/peer/v1/peer.proto",
    "taskraft/storage/v1/backup.proto",
    "taskraft/storage/v1/command.proto",
    "taskraft/storage/v1/log.proto",
    "taskraft/storage/v1/sealed.proto",
    "taskraft/storage/v1/state.proto",
    "taskraft/worker/v1/worker.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in FILES {
        println!("cargo:rerun-if-changed={ROOT}/{file}");
    }
    let descriptors = protox::compile(FILES, [ROOT])?;
    tonic_prost_build::configure().bytes(".").compile_fds(descriptors)?;
    let public =
        protox::compile(FILES.iter().filter(|file| file.contains("admin") || file.contains("worker")), [ROOT])?;
    let path = std::path::Path::new(&std::env::var("OUT_DIR")?).join("public.descriptors");
    Ok(std::fs::write(path, prost::Message::encode_to_vec(&public))?)
}
