//! Access tokens, from an issuer of the test's own.

use std::sync::Arc;

use axum::{Router, http::StatusCode, routing::get};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use taskraft_proto::admin::{ListTenantsRequest, Role};
use taskraft_proto::codes;
use taskraft_tests::{Cluster, assert_contains};

use crate::identity::assert_access;

const AUDIENCE: &str = "https://mcp.example/mcp";

struct Issuer {
    url: String,
    /// `None` during an outage.
    published: Arc<Mutex<Option<Value>>>,
}

struct Key(&'static str, rcgen::KeyPair);

impl Key {
    fn new(id: &'static str) -> Self {
        Self(id, rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap())
    }
}

impl Issuer {
    async fn start(key: &Key) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let issuer = Self { url: format!("http://{}", listener.local_addr().unwrap()), published: Arc::default() };
        let metadata = json!({"issuer": issuer.url, "jwks_uri": format!("{}/keys", issuer.url)}).to_string();
        let published = issuer.published.clone();
        let keys =
            move || std::future::ready(published.lock().as_ref().map(Value::to_string).ok_or(StatusCode::BAD_GATEWAY));
        let routes = Router::new().route("/.well-known/openid-configuration", get(metadata)).route("/keys", get(keys));
        tokio::spawn(axum::serve(listener, routes).into_future());
        issuer.publish(key);
        issuer
    }

    fn publish(&self, Key(id, pair): &Key) {
        let [x, y] = [1..33, 33..65].map(|part| BASE64_URL_SAFE_NO_PAD.encode(&pair.public_key_raw()[part]));
        *self.published.lock() = Some(json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": id, "x": x, "y": y}]}));
    }

    fn claims(&self, changes: Value) -> Value {
        let mut claims = json!({"iss": self.url, "aud": AUDIENCE, "sub": "ada", "tenant": "acme", "exp": now() + 600, "jti": rand::random::<u32>()});
        changes.as_object().unwrap().iter().for_each(|(name, value)| claims[name] = value.clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        claims
    }

    fn token(&self, Key(id, pair): &Key, changes: Value) -> String {
        let header = Header { kid: Some((*id).to_owned()), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, &self.claims(changes), &EncodingKey::from_ec_der(&pair.serialize_der())).unwrap()
    }

    async fn cluster(&self) -> Cluster {
        let flags = ["--oauth-issuer", &self.url, "--public-url", AUDIENCE, "--default-max-open=77"];
        Cluster::new(1, &flags).with_auth().started().await
    }
}

fn now() -> u64 {
    jsonwebtoken::get_current_timestamp()
}

#[tokio::test]
async fn only_the_issuers_current_tokens_for_this_audience_pass() {
    let key = Key::new("one");
    let issuer = Issuer::start(&key).await;
    let cluster = issuer.cluster().await;
    let node = &cluster.nodes[0];
    assert_access(node, Some(&issuer.token(&key, json!({}))), Some(Role::Tenant)).await;

    let bad_claims = [
        json!({"iss": "https://other.example"}),
        json!({"aud": "https://other.example/mcp"}),
        json!({"exp": now() - 60}),
        json!({"nbf": now() + 600}),
        json!({"exp": null}),
        json!({"aud": null}),
        json!({"tenant": null}),
        json!({"tenant": ""}),
        json!({"sub": null}),
    ];
    let mut tokens = bad_claims.map(|changes| issuer.token(&key, changes)).to_vec();
    tokens.push(issuer.token(&Key::new("one"), json!({})));
    let public_as_secret = EncodingKey::from_secret(key.1.public_key_raw()).unwrap();
    tokens.push(jsonwebtoken::encode(&Header::default(), &issuer.claims(json!({})), &public_as_secret).unwrap());
    tokens.push(
        [json!({"alg": "none"}), issuer.claims(json!({}))]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".")
            .concat(),
    );
    for token in &tokens {
        assert_access(node, Some(token), None).await;
    }

    let refusal = node.client().stream("tools/list", json!({})).await;
    let pointer = r#"resource_metadata="https://mcp.example/.well-known/oauth-protected-resource/mcp""#;
    assert_contains(refusal.reply.headers()["www-authenticate"].to_str().unwrap(), pointer);
    let http = reqwest::Client::builder().tls_certs_only([]).build().unwrap();
    let metadata =
        http.get(node.url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")).send().await.unwrap();
    let metadata: Value = serde_json::from_str(&metadata.text().await.unwrap()).unwrap();
    assert_eq!([&metadata["resource"], &metadata["authorization_servers"][0]], [AUDIENCE, &issuer.url]);
}

#[tokio::test]
async fn keys_follow_a_rotation_and_outlast_an_outage() {
    let old = Key::new("old");
    let new = Key::new("new");
    let issuer = Issuer::start(&old).await;
    let cluster = issuer.cluster().await;
    let status = async |token: &str| {
        cluster.client(0).with_token(token).stream("tools/list", json!({})).await.reply.status().as_u16()
    };
    let first = issuer.token(&old, json!({}));
    assert_eq!(status(&first).await, 200);
    *issuer.published.lock() = None;
    assert_eq!(
        [status(&issuer.token(&new, json!({}))).await, status(&issuer.token(&old, json!({}))).await],
        [503, 200]
    );
    issuer.publish(&new);
    assert_eq!([status(&issuer.token(&new, json!({}))).await, status(&first).await], [200, 401]);
}

#[tokio::test]
async fn a_task_outlives_its_token_and_its_node() {
    let key = Key::new("one");
    let issuer = Issuer::start(&key).await;
    let mut cluster = issuer.cluster().await;
    let _worker = cluster.worker_for("", 8).await;
    let client = |cluster: &Cluster, changes| cluster.client(0).with_token(&issuer.token(&key, changes));
    let task = client(&cluster, json!({})).start("work", json!({"seconds": 600})).await;
    let expiring = client(&cluster, json!({"exp": now()}));
    let mut listening = expiring.stream("subscriptions/listen", json!({"notifications": {"taskIds": [task]}})).await;
    assert_contains(&listening.until_response().await["error"]["message"], "expired");

    cluster.kill_all();
    cluster.start_all().await;
    assert_eq!(client(&cluster, json!({"sub": "bob"})).get(&task).await.unwrap_err().code, codes::INVALID_PARAMS);
    let tenants =
        cluster.nodes[0].admin().list_tenants(ListTenantsRequest::default()).await.unwrap().into_inner().tenants;
    assert_eq!(
        (tenants[0].name.as_str(), tenants[0].open_tasks, tenants[0].quotas.unwrap().max_open),
        ("acme", 1, Some(77))
    );
    let renewed = client(&cluster, json!({}));
    assert_eq!(renewed.get(&task).await.unwrap()["status"], "working");
    renewed.cancel(&task).await.unwrap();
    renewed.wait(&task, "cancelled").await;
}
