//! A cluster of real nodes on loopback, with its own ports and its own temporary folder.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use taskraft_proto::admin::{GetStatusResponse, Member};
use tempfile::TempDir;

use crate::{Client, Node, Ports, Process, Proxy, binary, eventually, until};

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub ports: Ports,
    /// For [`Self::taskraft`].
    pub env: Vec<(&'static str, String)>,
    pub(crate) links: HashMap<(usize, usize), Proxy>,
    dir: TempDir,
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
}
