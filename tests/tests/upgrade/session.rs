//! A 2025 session and its cursors. One node seals them, and a node of either release must be able to open them.

use serde_json::{Value, json};
use taskraft_tests::{Client, Cluster};
use taskraft_wire::names;

pub(crate) struct Session {
    client: Client,
    pages: Vec<Page>,
}

/// The second page of a list.
struct Page {
    list: List,
    cursor: Value,
    items: Vec<Value>,
}

#[derive(Clone, Copy)]
struct List {
    method: &'static str,
    /// The member of the result that holds the items.
    member: &'static str,
    /// The member that identifies an item.
    key: &'static str,
}

const LISTS: [List; 2] = [
    List { method: "tasks/list", member: "tasks", key: "taskId" },
    List { method: "tools/list", member: "tools", key: "name" },
];

/// Turns a client into a 2025 client that can answer questions.
pub(crate) async fn initialize(client: &Client) -> Client {
    let (client, _) = client.clone().initialize(names::V2025_11_25, json!({"elicitation": {}})).await;
    client
}

impl Session {
    /// Opens a session on the client's node. The client must own more than one page of tasks.
    pub(crate) async fn open(client: &Client) -> Self {
        let client = initialize(client).await;
        let mut pages = Vec::new();
        for list in LISTS {
            let cursor = client.rpc(list.method, json!({})).await.unwrap()["nextCursor"].take();
            assert!(cursor.is_string(), "{} has only one page", list.method);
            let items = list.read(&client, &cursor).await;
            pages.push(Page { list, cursor, items });
        }
        Self { client, pages }
    }

    pub(crate) async fn assert_works_on_every_node(&self, cluster: &Cluster) {
        for node in &cluster.nodes {
            let client = self.client.at(node);
            for Page { list, cursor, items } in &self.pages {
                assert_eq!(list.read(&client, cursor).await, *items, "{} on {}", list.method, node.url);
            }
            let task = client.start("work", json!({})).await;
            let result = client.rpc("tasks/result", json!({"taskId": task})).await.unwrap();
            assert_eq!(result["content"][0]["text"], "done ");
        }
    }
}

impl List {
    /// The keys of the items on the page that `cursor` names.
    async fn read(self, client: &Client, cursor: &Value) -> Vec<Value> {
        let page = client.rpc(self.method, json!({"cursor": cursor})).await.unwrap();
        let items = page[self.member].as_array().unwrap();
        assert!(!items.is_empty());
        items.iter().map(|item| item[self.key].clone()).collect()
    }
}
