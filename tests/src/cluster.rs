use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use taskraft_proto::admin::{
    GetStatusRequest, GetStatusResponse, Member, admin_service_client::AdminServiceClient, worker::State,
};
use taskraft_proto::dial::{Dialer, NodeChannel};
use tempfile::TempDir;

use crate::{Client, Ports, Process, Proxy, binary, eventually, until};

/// It keeps no connection, since each test has a runtime of its own.
static HTTP: LazyLock<reqwest::Client> =
    LazyLock::new(|| reqwest::Client::builder().tls_certs_only([]).pool_max_idle_per_host(0).build().unwrap());

pub struct Node {
    pub url: String,
    pub grpc: String,
    /// As the other nodes dial it.
    pub peer: String,
    pub ops: String,
    pub data_dir: PathBuf,
    /// The `taskraft` binary that the node runs from its next start.
    pub binary: PathBuf,
    pub process: Option<Process>,
    pub env: Vec<(&'static str, String)>,
    /// As an administrator.
    pub dialer: Dialer,
    proxy: Option<Proxy>,
    pub(crate) arguments: Vec<String>,
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub ports: Ports,
    /// For [`Self::taskraft`].
    pub env: Vec<(&'static str, String)>,
    pub(crate) links: HashMap<(usize, usize), Proxy>,
    dir: TempDir,
}

impl Node {
    pub fn client(&self) -> Client {
        Client::trusting(&self.url, self.ca().as_deref())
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

    /// Sets the nodes that it is told of at its next start.
    pub fn set_peers(&mut self, peers: &[String]) {
        let flag = self.arguments.iter_mut().find(|argument| argument.starts_with("--peers=")).unwrap();
        *flag = format!("--peers={}", peers.join(","));
    }

    /// Waits for the node to stop by itself, and returns its log.
    pub async fn await_failure(&mut self) -> String {
        let mut process = self.process.take().unwrap();
        assert!(!process.exited().await.success());
        process.output()
    }

    /// kill -9.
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

    /// The value of a series, written as it is exposed. Zero if there is none.
    pub async fn metric(&self, series: &str) -> f64 {
        let (_, text) = self.ops("/metrics").await.unwrap_or_default();
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0.0)
    }

    pub async fn status(&self) -> Option<GetStatusResponse> {
        Some(self.admin().get_status(GetStatusRequest {}).await.ok()?.into_inner())
    }
}

impl Cluster {
    /// Lays a cluster out, and starts nothing.
    pub fn new(size: usize, flags: &[&str]) -> Self {
        let ports = Ports::reserve();
        let dir = TempDir::new().unwrap();
        let peers: Vec<_> = (0..size).map(|index| ports.address(5 * index + 2)).collect();
        let node = |index: usize| {
            let [mcp, grpc, peer, ops] = [0, 1, 2, 3].map(|offset| ports.address(5 * index + offset));
            let mut arguments: Vec<_> = flags.iter().map(ToString::to_string).collect();
            arguments.extend([
                format!("--mcp-listen={mcp}"),
                format!("--grpc-listen={grpc}"),
                format!("--ops-listen={ops}"),
            ]);
            arguments.extend([
                format!("--peers={}", peers.join(",")),
                format!("--advertise={peer}"),
                format!("--peer-listen={peer}"),
            ]);
            let url = format!("http://{mcp}/mcp");
            let data_dir = dir.path().join(format!("node{index}"));
            let (env, dialer) = Default::default();
            let binary = binary("taskraft");
            Node { url, grpc, peer, ops, data_dir, binary, env, dialer, process: None, proxy: None, arguments }
        };
        Self { nodes: (0..size).map(node).collect(), ports, env: Vec::new(), links: HashMap::new(), dir }
    }

    /// Reserves ports and a folder, for a test that starts its own processes.
    pub fn without_nodes() -> Self {
        Self::new(0, &[])
    }

    /// Puts a proxy in front of each node's peer port.
    pub async fn with_peer_proxies(self) -> Self {
        self.with_delayed_peer_proxies(std::time::Duration::ZERO).await
    }

    pub async fn with_delayed_peer_proxies(mut self, delay: std::time::Duration) -> Self {
        for (index, node) in self.nodes.iter_mut().enumerate() {
            let behind = self.ports.address(5 * index + 4);
            *node.arguments.last_mut().unwrap() = format!("--peer-listen={behind}");
            node.proxy = Some(Proxy::delayed(&node.peer, behind, delay).await);
        }
        self
    }

    pub async fn start(size: usize, flags: &[&str]) -> Self {
        Self::new(size, flags).started().await
    }

    pub async fn started(mut self) -> Self {
        self.start_all().await;
        self
    }

    /// Starts the nodes that are not running, and waits until all are ready.
    pub async fn start_all(&mut self) {
        self.nodes.iter_mut().filter(|node| node.process.is_none()).for_each(Node::start);
        for node in &self.nodes {
            until("a node to be ready", async || node.is_ready().await).await;
        }
    }

    /// The status once the running nodes, and no others, are the members, and all are ready.
    pub async fn healthy_status(&self) -> Option<GetStatusResponse> {
        let status = self.running().next()?.status().await.filter(|status| status.has_quorum)?;
        let is_fit =
            |member: &Member| member.voter && member.ready && self.running().any(|node| node.peer == member.address);
        (status.members.len() == self.running().count() && status.members.iter().all(is_fit)).then_some(status)
    }

    pub async fn await_healthy(&self) -> GetStatusResponse {
        eventually("the running nodes to be the members", async || self.healthy_status().await).await
    }

    /// Whether all members have the same hash, of a state later than `index`. `None` until they have such hashes.
    pub async fn hashes_agree(&self, index: u64) -> Option<bool> {
        let members = self.healthy_status().await?.members;
        let is_comparable =
            members.iter().all(|member| member.digest_index > index && member.digest_index == members[0].digest_index);
        is_comparable.then(|| members.iter().all(|member| member.digest == members[0].digest))
    }

    /// The nodes need a short `--verify-interval`.
    pub async fn assert_same_state(&self) {
        let index = self.await_healthy().await.members.iter().map(|member| member.applied_index).max().unwrap();
        assert!(eventually("hashes at one index", async || self.hashes_agree(index).await).await, "the hashes differ");
    }

    pub fn kill_all(&mut self) {
        let processes = self.nodes.iter_mut().filter_map(|node| node.process.as_mut());
        processes.for_each(|process| process.signal_if_running(rustix::process::Signal::KILL));
        self.nodes.iter_mut().for_each(Node::kill);
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// An address that no node uses.
    pub fn spare_address(&self, index: usize) -> String {
        self.ports.address(50 + index)
    }

    fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.process.is_some())
    }

    pub fn client(&self, node: usize) -> Client {
        self.nodes[node].client()
    }

    /// From a node that has a quorum.
    pub async fn status(&self) -> GetStatusResponse {
        eventually("a quorum", async || {
            for node in self.running() {
                if let Some(status) = node.status().await.filter(|status| status.has_quorum) {
                    return Some(status);
                }
            }
            None
        })
        .await
    }

    /// The leader's index, and then the others'.
    pub async fn roles(&self) -> (usize, Vec<usize>) {
        let leader =
            eventually("a leader", async || self.status().await.members.into_iter().find(|member| member.leader)).await;
        let leader = self.nodes.iter().position(|node| node.peer == leader.address).unwrap();
        (leader, (0..self.nodes.len()).filter(|index| *index != leader).collect())
    }

    /// Has `node` lead.
    pub async fn transfer_leader(&self, node: usize) {
        self.succeeds(&["member", "transfer-leader", &self.nodes[node].peer]).await;
    }

    pub fn grpc_addresses(&self) -> String {
        self.nodes.iter().map(|node| node.grpc.as_str()).collect::<Vec<_>>().join(",")
    }

    pub fn run(&self, command: &mut Command) -> Process {
        let name = Path::new(command.get_program()).file_name().unwrap().to_string_lossy().into_owned();
        Process::start(command, &self.dir().join(format!("{name}-{:08x}.log", rand::random::<u32>())))
    }

    /// Waits until a worker process is attached.
    pub async fn attached(&self, mut worker: Process) -> Process {
        let suffix = format!("/{}", worker.child.id());
        let is_there = |status: GetStatusResponse| {
            status.workers.iter().any(|w| w.name.ends_with(&suffix) && w.state() == State::Active)
        };
        until("a worker to attach", async || worker.has_exited() || is_there(self.status().await)).await;
        assert!(!worker.has_exited(), "the worker has exited");
        worker
    }

    pub async fn demo_worker(&self) -> Process {
        self.attached(self.taskraft(&["worker", "--demo"])).await
    }

    /// Starts a worker with the tools of `src/bin/fixture-worker`, which dials `nodes`.
    pub fn spawn_worker(&self, nodes: &str, env: &[(&str, &str)]) -> Process {
        self.spawn_worker_from(&binary("fixture-worker"), nodes, env)
    }

    /// Like [`Self::spawn_worker`], with another build of the fixture worker.
    pub fn spawn_worker_from(&self, binary: &Path, nodes: &str, env: &[(&str, &str)]) -> Process {
        let mut command = Command::new(binary);
        self.run(command.arg(nodes).env("JOURNAL", self.dir().join("journal")).envs(env.iter().copied()))
    }

    pub async fn worker(&self) -> Process {
        self.attached(self.spawn_worker(&self.grpc_addresses(), &[])).await
    }

    pub async fn worker_on(&self, node: usize) -> Process {
        self.attached(self.spawn_worker(&self.nodes[node].grpc, &[])).await
    }

    /// What fixture workers have done, as pairs of a task's id and an event.
    pub fn journal_entries(&self) -> Vec<(String, String)> {
        let text = std::fs::read_to_string(self.dir().join("journal")).unwrap_or_default();
        text.lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(task, event)| (task.to_owned(), event.to_owned()))
            .collect()
    }

    /// The events of one task. Direct calls are under "direct".
    pub fn journal(&self, task: &str) -> Vec<String> {
        self.journal_entries().into_iter().filter(|(id, _)| id == task).map(|(_, event)| event).collect()
    }

    pub async fn await_event(&self, task: &str, event: &str) {
        until(event, async || self.journal(task).iter().any(|seen| seen == event)).await;
    }

    /// Waits for the first task of a call that has not returned its id.
    pub async fn first_task(&self) -> String {
        eventually("a task to start", async || self.journal_entries().into_iter().next()).await.0
    }

    pub async fn await_free_slots(&self) {
        until("every slot to be free", async || {
            self.status().await.workers.iter().all(|worker| worker.busy_slots == 0)
        })
        .await;
    }
}
