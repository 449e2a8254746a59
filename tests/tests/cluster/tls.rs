//! TLS on every port.

use std::cell::Cell;

use serde_json::json;
use taskraft_proto::admin::{GetStatusRequest, Quotas, admin_service_client::AdminServiceClient};
use taskraft_proto::dial::Dialer;
use taskraft_proto::peer::{GreetRequest, raft_service_client::RaftServiceClient};
use taskraft_tests::{CertificateAuthority, Cluster, until};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

#[tokio::test]
async fn no_port_accepts_plaintext_and_the_peer_port_requires_a_certificate() {
    let authority = CertificateAuthority::new("ours");
    let cluster = Cluster::new(1, &[]).with_auth().with_tls(&authority).started().await;
    let node = &cluster.nodes[0];
    let root = reqwest::Certificate::from_pem(authority.pem().as_bytes()).unwrap();
    let http = reqwest::Client::builder().tls_certs_only([root]).build().unwrap();
    for address in [node.url.trim_start_matches("https://"), &node.ops] {
        assert!(http.get(format!("https://{address}")).send().await.is_ok(), "{address}");
        assert!(http.get(format!("http://{address}")).send().await.is_err(), "{address}");
    }
    let plaintext = Dialer { ca_file: None, ..node.dialer.clone() }.dial(&node.grpc).unwrap();
    assert!(AdminServiceClient::new(plaintext).get_status(GetStatusRequest {}).await.is_err());
    assert!(node.status().await.is_some());

    for (identity, is_accepted) in
        [(None, false), (Some(&CertificateAuthority::new("theirs")), false), (Some(&authority), true)]
    {
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority.pem()));
        if let Some((certificate, key)) = identity.map(CertificateAuthority::issue) {
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        let peer = Endpoint::from_shared(format!("https://{}", node.peer)).unwrap().tls_config(tls).unwrap();
        let refusal = RaftServiceClient::new(peer.connect_lazy()).greet(GreetRequest::default()).await.unwrap_err();
        assert_eq!(refusal.message().contains("TASKRAFT_CLUSTER_SECRET"), is_accepted, "{refusal}");
    }
}

#[tokio::test]
async fn certificates_and_then_the_authority_are_renewed_under_load() {
    let old = CertificateAuthority::new("old");
    let new = CertificateAuthority::new("new");
    let mut cluster = Cluster::new(3, &[]).with_auth().with_tls(&old).started().await;
    let _worker = cluster.worker_for("", 8).await;
    let token = cluster.tenant_token("acme", Quotas::default()).await;
    let finished = Cell::new(0);
    let is_over = Cell::new(false);
    let load = async |cluster: &Cluster, node: usize| {
        // Each call uses a new client, so that it makes a new TLS handshake.
        let client = cluster.client(node % 3).with_token(&token);
        assert_eq!(client.text(&client.start("work", json!({"label": "it"})).await).await, "done it");
    };
    let keep_loading = async {
        while !is_over.get() {
            load(&cluster, finished.get()).await;
            finished.set(finished.get() + 1);
        }
    };
    let renew = async {
        let steps: [&dyn Fn(); 4] = [
            &|| cluster.renew_certificates(&old),
            &|| cluster.trust(&[&old, &new]),
            &|| cluster.renew_certificates(&new),
            &|| cluster.trust(&[&new]),
        ];
        for (done, step) in steps.iter().enumerate() {
            step();
            for process in cluster.nodes.iter().filter_map(|node| node.process.as_ref()) {
                until("a reload", async || process.output().matches("loaded new certificates").count() > done).await;
            }
            let target = finished.get() + 3;
            until("more calls", async || finished.get() >= target).await;
        }
        is_over.set(true);
    };
    tokio::join!(keep_loading, renew);

    // This node knows only the new authority, so the others must be using it.
    let leader = cluster.roles().await.leader;
    cluster.nodes[leader].kill();
    cluster.start_all().await;
    load(&cluster, leader).await;
}
