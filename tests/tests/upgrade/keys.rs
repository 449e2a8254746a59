//! Tenants and their keys, made by the old command line on the old nodes.

use http::StatusCode;
use serde_json::json;
use taskraft_tests::{Client, Cluster};

use crate::release::Release::Old;

/// Each field is a token.
pub(crate) struct Keys {
    /// For the tenant `acme`, which owns the tasks that are followed through the upgrade.
    pub(crate) client: String,
    /// A key of `acme` that was revoked before the upgrade.
    revoked: String,
    /// For the tenant `load`, so that the load's tasks stay out of the lists of `acme`.
    pub(crate) load: String,
    /// For workers that serve every tenant.
    pub(crate) shared_worker: String,
    /// For the tenant `canary`.
    pub(crate) canary_client: String,
    /// For a worker that serves `canary` alone. Its tools hide the shared ones, so it gets all that tenant's calls.
    pub(crate) canary_worker: String,
}

impl Keys {
    pub(crate) async fn create(cluster: &Cluster) -> Self {
        let cli = Old.cli(cluster);
        cli.succeeds(&["tenant", "create", "acme", "--max-running=50"]).await;
        cli.succeeds(&["tenant", "create", "load"]).await;
        cli.succeeds(&["tenant", "create", "canary"]).await;
        let revoked = cli.json(&["key", "create", "--tenant=acme"]).await;
        cli.succeeds(&["key", "revoke", revoked["id"].as_str().unwrap()]).await;
        let create = async |flags: &[&str]| {
            let key = cli.json(&[&["key", "create"], flags].concat()).await;
            key["token"].as_str().unwrap().to_owned()
        };
        Self {
            client: create(&["--tenant=acme", "--subject=ada"]).await,
            revoked: revoked["token"].as_str().unwrap().to_owned(),
            load: create(&["--tenant=load"]).await,
            shared_worker: create(&["--worker"]).await,
            canary_client: create(&["--tenant=canary"]).await,
            canary_worker: create(&["--worker", "--tenant=canary"]).await,
        }
    }

    pub(crate) async fn assert_revoked_is_refused(&self, cluster: &Cluster) {
        for node in &cluster.nodes {
            assert_eq!(http_status(&node.client().with_token(&self.revoked)).await, StatusCode::UNAUTHORIZED);
        }
    }
}

/// The status with which the client's node answers an ordinary request.
pub(crate) async fn http_status(client: &Client) -> StatusCode {
    client.stream("tools/list", json!({})).await.reply.status()
}
