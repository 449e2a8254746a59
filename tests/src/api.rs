//! A client of the admin API over HTTP.

use http::{HeaderMap, Method, header};
use serde_json::Value;

use crate::{ADMIN_TOKEN, Node, WAIT_TIMEOUT};

#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    ops: String,
    pub headers: HeaderMap,
}

impl Node {
    /// It has the admin token, which a cluster without authentication ignores.
    pub fn api(&self) -> Api {
        let http = reqwest::Client::builder().tls_certs_only([]).timeout(WAIT_TIMEOUT).build().unwrap();
        Api { http, ops: self.ops.clone(), headers: HeaderMap::new() }.with_token(ADMIN_TOKEN)
    }
}

impl Api {
    pub fn with_token(&self, token: &str) -> Self {
        self.with_header(header::AUTHORIZATION.as_str(), &format!("Bearer {token}"))
    }

    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.insert(name, value.parse().unwrap());
        api
    }

    /// `call` is a method and a path after `/v1`, as in "GET /tasks". A null body is not sent.
    pub async fn send(&self, call: &str, body: Value) -> reqwest::Result<reqwest::Response> {
        let (method, path) = call.split_once(' ').unwrap();
        let request = self.http.request(method.parse::<Method>().unwrap(), format!("http://{}/v1{path}", self.ops));
        let request = if body.is_null() { request } else { request.body(body.to_string()) };
        request.headers(self.headers.clone()).send().await
    }

    /// Returns the status and the reply.
    pub async fn call(&self, call: &str, body: Value) -> (u16, Value) {
        let response = self.send(call, body).await.unwrap();
        (response.status().as_u16(), serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default())
    }

    pub async fn status_of(&self, call: &str, body: Value) -> u16 {
        self.call(call, body).await.0
    }

    /// The reply of a call that must succeed.
    pub async fn ok(&self, call: &str, body: Value) -> Value {
        let (status, reply) = self.call(call, body).await;
        assert!((200..300).contains(&status), "{call}: {status} {reply}");
        reply
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null).await
    }

    /// Creates an administrator's key, and returns a client that has it.
    pub async fn limited(&self, tenant: &str, read_only: bool) -> Self {
        let mut request = serde_json::json!({"role": "admin", "read_only": read_only});
        if !tenant.is_empty() {
            request["tenant"] = tenant.into();
        }
        let key = self.ok("POST /keys", request).await;
        self.with_token(key["token"].as_str().unwrap())
    }

    /// Reads the feed to its end. `query` starts with `&` unless it is empty.
    pub async fn all_events(&self, query: &str) -> Vec<Value> {
        let mut events = Vec::new();
        let mut cursor = String::new();
        loop {
            let page = self.get(&format!("/events?limit=37&after={cursor}{query}")).await;
            events.extend(page["events"].as_array().unwrap().iter().cloned());
            cursor = page["cursor"].as_str().unwrap().to_owned();
            if page["has_more"] == false {
                return events;
            }
        }
    }
}

/// The member `name` of each item of a list.
pub fn each(list: &Value, name: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item[name].clone()).collect()
}
