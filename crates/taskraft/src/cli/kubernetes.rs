//! Steps that the Helm chart runs in pods that have no shell. Only the chart uses them, so they may change with it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use reqwest::{Certificate, Client, Method, StatusCode};
use serde_json::{Map, Value, json};

use super::exit::Exit;
use crate::terminal::print_line;

const SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const MAX_TRIES: usize = 5;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Add a random token to a Secret in this pod's namespace under each of these keys that it lacks
    EnsureSecret { name: String, keys: Vec<String> },
    /// Copy this program with its loader and libraries, to run as DIR/loader --library-path DIR/lib DIR/taskraft
    CopySelf { dir: PathBuf },
}

struct SecretsApi {
    client: Client,
    url: String,
    token: String,
}

impl SecretsApi {
    fn for_this_pod() -> anyhow::Result<Self> {
        let variable =
            |name: &str| std::env::var(name).with_context(|| format!("{name} is not set, so this is no pod"));
        let host = variable("KUBERNETES_SERVICE_HOST")?;
        let port = variable("KUBERNETES_SERVICE_PORT")?;
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let read = |name| {
            fs::read_to_string(Path::new(SERVICE_ACCOUNT_DIR).join(name)).context("cannot read the service account")
        };
        let authorities = Certificate::from_pem_bundle(read("ca.crt")?.as_bytes())?;
        Ok(Self {
            client: Client::builder()
                .tls_certs_only(authorities)
                .no_proxy()
                .timeout(Duration::from_secs(20))
                .build()?,
            url: format!("https://{host}:{port}/api/v1/namespaces/{}/secrets", read("namespace")?.trim()),
            token: read("token")?.trim().to_owned(),
        })
    }

    /// Returns `None` if the Secret is missing, or if it has changed since it was read.
    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> anyhow::Result<Option<Value>> {
        let media_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token);
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let response = request.header("content-type", media_type).body(body).send().await?;
        let status = response.status();
        let reply: Value = serde_json::from_slice(&response.bytes().await?)?;
        match status {
            StatusCode::NOT_FOUND | StatusCode::CONFLICT => Ok(None),
            status if status.is_success() => Ok(Some(reply)),
            status => bail!("Kubernetes answered {status}: {}", reply["message"]),
        }
    }

    /// Returns how many keys it added. A write fails if the Secret changed meanwhile, so no token is ever overwritten.
    async fn ensure(&self, name: &str, keys: &[String]) -> anyhow::Result<usize> {
        let path = format!("/{name}");
        for _ in 0..MAX_TRIES {
            let old = self.send(Method::GET, &path, None).await?;
            let missing = keys.iter().filter(|key| old.as_ref().is_none_or(|old| old["data"].get(key).is_none()));
            let added: Map<_, _> =
                missing.map(|key| (key.clone(), taskraft_coordinator::mint_token().into())).collect();
            let (method, path, metadata) = match old {
                Some(_) if added.is_empty() => return Ok(0),
                Some(old) => (Method::PATCH, &*path, json!({"resourceVersion": old["metadata"]["resourceVersion"]})),
                None => (Method::POST, "", json!({"name": name})),
            };
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": added});
            if self.send(method, path, Some(secret)).await?.is_some() {
                return Ok(added.len());
            }
        }
        bail!("the Secret {name} keeps changing")
    }
}

fn copy_self(dir: &Path) -> anyhow::Result<()> {
    let program = std::env::current_exe()?;
    let libraries = dir.join("lib");
    // With this variable, glibc's loader lists what it would load, and runs nothing.
    let listed = std::process::Command::new(&program).env("LD_TRACE_LOADED_OBJECTS", "1").output()?;
    let mut files = vec![(program, dir.join("taskraft"))];
    // A library is listed as `NAME => PATH (ADDRESS)`. Only the loader is named by an absolute path.
    for line in String::from_utf8_lossy(&listed.stdout).lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "=>", path, _] if !name.starts_with('/') => files.push((path.into(), libraries.join(name))),
            [path, _] | [_, "=>", path, _] if path.starts_with('/') => files.push((path.into(), dir.join("loader"))),
            _ => {}
        }
    }
    ensure!(files.iter().any(|(_, to)| to.ends_with("loader")), "this program was not linked against glibc");
    fs::create_dir_all(&libraries).with_context(|| format!("cannot make {}", libraries.display()))?;
    for (from, to) in files {
        // An earlier copy cannot be overwritten if it is read-only or running, so it is removed first.
        let _ = fs::remove_file(&to);
        fs::copy(&from, &to).with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))?;
    }
    Ok(())
}

pub(crate) async fn run(action: Action) -> anyhow::Result<Exit> {
    match action {
        Action::EnsureSecret { name, keys } => {
            let added = SecretsApi::for_this_pod()?.ensure(&name, &keys).await?;
            print_line(format_args!("The Secret {name} has its {} keys, of which {added} are new.", keys.len()));
        }
        Action::CopySelf { dir } => copy_self(&dir)?,
    }
    Ok(Exit::Success)
}
