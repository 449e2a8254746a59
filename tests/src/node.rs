//! One node of a test cluster.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use taskraft_proto::admin::{GetStatusRequest, GetStatusResponse, admin_service_client::AdminServiceClient};
use taskraft_proto::dial::{Dialer, NodeChannel};

use crate::{Client, Process, Proxy};

/// This client pools no connections, because a connection belongs to a runtime and each test has its own.
static HTTP: LazyLock<reqwest::Client> =
    LazyLock::new(|| reqwest::Client::builder().tls_certs_only([]).pool_max_idle_per_host(0).build().unwrap());

pub struct Node {
    /// The MCP endpoint.
    pub url: String,
    pub grpc: String,
    /// The address at which the other nodes dial this one.
    pub peer: String,
    pub ops: String,
    pub data_dir: PathBuf,
    /// The `taskraft` binary that the node runs from its next start.
    pub binary: PathBuf,
    /// `None` while the node is stopped.
    pub process: Option<Process>,
    pub env: Vec<(&'static str, String)>,
    /// Dials with the administrator's token, if the cluster has authentication.
    pub dialer: Dialer,
    pub(crate) proxy: Option<Proxy>,
    pub(crate) arguments: Vec<String>,
}

impl Node {
    pub fn client(&self) -> Client {
        Client::with_ca(&self.url, self.ca().as_deref())
    }

    fn ca(&self) -> Option<Vec<u8>> {
        self.dialer.ca_file.as_ref().map(|path| std::fs::read(path).unwrap())
    }

    pub fn admin(&self) -> AdminServiceClient<NodeChannel> {
        AdminServiceClient::new(self.dialer.dial(&self.grpc).unwrap())
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.arg("serve").arg("--data-dir").arg(&self.data_dir).args(&self.arguments).envs(self.env.clone());
        command.env("TASKRAFT_FAULTS", self.faults_file());
        command
    }

    pub fn start(&mut self) {
        self.process = Some(Process::start(&mut self.command(), &self.data_dir.with_extension("log")));
    }

    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().unwrap()
    }

    /// Sets `--peers` for the node's next start.
    pub fn set_peers(&mut self, peers: &[String]) {
        let flag = self.arguments.iter_mut().find(|argument| argument.starts_with("--peers=")).unwrap();
        *flag = format!("--peers={}", peers.join(","));
    }

    /// Waits for the node to exit with a failure, and returns its log.
    pub async fn await_failure(&mut self) -> String {
        let mut process = self.process.take().unwrap();
        assert!(!process.exited().await.success());
        process.output()
    }

    /// Ends the process with SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Stalls the connections that other nodes have opened to this one. It needs [`Cluster::with_peer_proxies`].
    pub fn stall_inbound(&self) {
        self.proxy.as_ref().unwrap().stall();
    }

    pub fn resume_inbound(&self) {
        self.proxy.as_ref().unwrap().resume();
    }

    /// Gets a path on the ops port. Returns the status and the body, or `None` if the node does not answer.
    pub async fn ops(&self, path: &str) -> Option<(u16, String)> {
        let request = match self.ca() {
            Some(ca) => {
                let client =
                    reqwest::Client::builder().tls_certs_only(reqwest::Certificate::from_pem_bundle(&ca).unwrap());
                client.build().unwrap().get(format!("https://{}{path}", self.ops))
            }
            None => HTTP.get(format!("http://{}{path}", self.ops)),
        };
        let response = request.send().await.ok()?;
        Some((response.status().as_u16(), response.text().await.ok()?))
    }

    pub async fn is_ready(&self) -> bool {
        self.ops("/readyz").await.is_some_and(|(status, _)| status == 200)
    }

    /// Returns the value of a series, or zero if there is none. `series` is written as in `/metrics`, with its labels.
    pub async fn metric(&self, series: &str) -> f64 {
        let (_, text) = self.ops("/metrics").await.unwrap_or_default();
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0.0)
    }

    pub async fn status(&self) -> Option<GetStatusResponse> {
        Some(self.admin().get_status(GetStatusRequest {}).await.ok()?.into_inner())
    }
}
