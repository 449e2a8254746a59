//! Generates the stubs with protox, so that no `protoc` is needed.
//!
//! The admin API's responses also get `serde::Serialize`, from which `--json` and the dashboard make their output.

use std::error::Error;
use std::fs;
use std::path::PathBuf;

use protox::prost_reflect::{DescriptorPool, EnumDescriptor, Kind, MessageDescriptor};
use tonic_prost_build::Builder;

// `proto` is a link to the workspace's folder, which `cargo package` follows.
const ROOT: &str = "proto";
const ADMIN_FILE: &str = "taskraft/admin/v1/admin.proto";
const ADMIN_PACKAGE: &str = "taskraft.admin.v1";
const PUBLIC_FILES: [&str; 2] = [ADMIN_FILE, "taskraft/worker/v1/worker.proto"];
const INTERNAL_FILES: [&str; 6] = [
    "taskraft/peer/v1/peer.proto",
    "taskraft/storage/v1/backup.proto",
    "taskraft/storage/v1/command.proto",
    "taskraft/storage/v1/log.proto",
    "taskraft/storage/v1/sealed.proto",
    "taskraft/storage/v1/state.proto",
];

/// prost keeps an enum field as an `i32`, so the generated code needs this function to write it by name.
const SERIALIZE_ENUM: &str = r#"
/// Writes an enum field by name. An unknown number is written as the default variant, as the field's getter reads it.
fn serialize_enum<E, S>(number: &i32, serializer: S) -> Result<S::Ok, S::Error>
where
    E: TryFrom<i32> + Default + serde::Serialize,
    S: serde::Serializer,
{
    E::try_from(*number).unwrap_or_default().serialize(serializer)
}
"#;

fn main() -> Result<(), Box<dyn Error>> {
    let files = [&PUBLIC_FILES[..], &INTERNAL_FILES[..]].concat();
    for file in &files {
        println!("cargo:rerun-if-changed={ROOT}/{file}");
    }
    let out_dir = PathBuf::from(std::env::var("OUT_DIR")?);

    let descriptors = protox::compile(&files, [ROOT])?;
    let pool = DescriptorPool::from_file_descriptor_set(descriptors.clone())?;
    let admin = pool.get_file_by_name(ADMIN_FILE).ok_or("admin.proto was not compiled")?;
    let builder = tonic_prost_build::configure().bytes(".");
    derive_serialize(builder, admin.messages().filter(has_json_form)).compile_fds(descriptors)?;
    let admin_code = out_dir.join(format!("{ADMIN_PACKAGE}.rs"));
    fs::write(&admin_code, fs::read_to_string(&admin_code)? + SERIALIZE_ENUM)?;

    let public = protox::compile(PUBLIC_FILES, [ROOT])?;
    Ok(fs::write(out_dir.join("public.descriptors"), prost::Message::encode_to_vec(&public))?)
}

/// Requests are never printed, and JSON has no type for bytes.
fn has_json_form(message: &MessageDescriptor) -> bool {
    !message.name().ends_with("Request") && message.fields().all(|field| field.kind() != Kind::Bytes)
}

/// Fields keep their names. An enum's value loses its prefix and its capitals, as in `input_required`.
fn derive_serialize(builder: Builder, messages: impl Iterator<Item = MessageDescriptor>) -> Builder {
    let mut builder = builder.enum_attribute(
        format!(".{ADMIN_PACKAGE}"),
        "#[derive(serde::Serialize)] #[serde(rename_all = \"snake_case\")]",
    );
    for message in messages {
        // The path also matches the messages that are nested in this one.
        builder = builder.message_attribute(format!(".{}", message.full_name()), "#[derive(serde::Serialize)]");
        builder = serialize_enums_by_name(builder, &message);
    }
    builder
}

fn serialize_enums_by_name(mut builder: Builder, message: &MessageDescriptor) -> Builder {
    for field in message.fields() {
        if let Kind::Enum(enumeration) = field.kind() {
            let function = format!("crate::admin::serialize_enum::<{}, _>", rust_path(&enumeration));
            let attribute = format!("#[serde(serialize_with = \"{function}\")]");
            builder = builder.field_attribute(format!(".{}", field.full_name()), attribute);
        }
    }
    message.child_messages().fold(builder, |builder, nested| serialize_enums_by_name(builder, &nested))
}

/// Where prost puts an enum of the admin API. For example, `TaskEvent.Kind` is `crate::admin::task_event::Kind`.
fn rust_path(enumeration: &EnumDescriptor) -> String {
    let mut path = enumeration.name().to_owned();
    for parent in std::iter::successors(enumeration.parent_message(), MessageDescriptor::parent_message) {
        path = format!("{}::{path}", snake_case(parent.name()));
    }
    format!("crate::admin::{path}")
}

fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}
