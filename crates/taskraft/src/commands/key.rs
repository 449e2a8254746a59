//! `taskraft key`.

use clap::ArgGroup;
use serde_json::{Value, json};
use taskraft_proto::admin::{self, Key, Role};

use super::{Admin, reply};
use crate::Exit;
use crate::terminal::{say, table};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    admin: Admin,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a key, and print its token, which is never shown again
    #[command(group = ArgGroup::new("role").required(true).multiple(true).args(["tenant", "worker", "admin"]))]
    Create {
        /// For this tenant's MCP clients, or with --worker, for a worker that serves it alone
        #[arg(long, value_name = "NAME")]
        tenant: Option<String>,
        /// For a worker
        #[arg(long)]
        worker: bool,
        /// For an administrator
        #[arg(long, conflicts_with_all = ["tenant", "worker"])]
        admin: bool,
        /// Gives the key tasks of its own. Without it, a tenant's keys share theirs
        #[arg(long, requires = "tenant", conflicts_with = "worker")]
        subject: Option<String>,
        /// What the key is for
        #[arg(long)]
        description: Option<String>,
    },
    /// Revoke a key, and close what it holds open
    Revoke { id: String },
    /// Show the keys, without their tokens
    List,
}

fn role(key: &Key) -> String {
    key.role().as_str_name().trim_start_matches("ROLE_").to_lowercase()
}

fn to_json(key: &Key) -> Value {
    let Key { id, tenant, subject, description, created_at_ms, revoked, .. } = key;
    json!({"id": id, "role": role(key), "tenant": tenant, "subject": subject, "description": description, "created_at_ms": created_at_ms, "revoked": revoked})
}

fn row(key: &Key) -> [String; 6] {
    let state = if key.revoked { "revoked" } else { "active" };
    [key.id.clone(), role(key), key.tenant.clone(), key.subject.clone(), state.to_owned(), key.description.clone()]
}

pub(crate) async fn run(Args { action, admin: target }: Args) -> anyhow::Result<Exit> {
    let mut client = target.connect().await?;
    match action {
        Action::Create { tenant, worker, admin, subject, description } => {
            let role = if admin {
                Role::Admin
            } else if worker {
                Role::Worker
            } else {
                Role::Tenant
            };
            let [tenant, subject, description] = [tenant, subject, description].map(Option::unwrap_or_default);
            let made = reply(
                client.create_key(admin::CreateKeyRequest { role: role.into(), tenant, subject, description }).await,
            )?;
            let mut key = to_json(&made.key.unwrap_or_default());
            if target.json {
                key["token"] = made.token.into();
                say(key);
            } else {
                eprintln!("Created the key {}. Its token is not shown again:", key["id"]);
                say(made.token);
            }
        }
        Action::Revoke { id } => {
            let key = reply(client.revoke_key(admin::RevokeKeyRequest { id }).await)?;
            say(if target.json { to_json(&key).to_string() } else { format!("Revoked the key {}.", key.id) });
        }
        Action::List => {
            let (mut keys, mut next) = (Vec::new(), Some(String::new()));
            while let Some(page_token) = next {
                let page = reply(client.list_keys(admin::ListKeysRequest { page_token }).await)?;
                keys.extend(page.keys);
                next = Some(page.next_page_token).filter(|token| !token.is_empty());
            }
            let as_table = || table(["KEY", "ROLE", "TENANT", "SUBJECT", "STATE", "DESCRIPTION"], keys.iter().map(row));
            say(if target.json { keys.iter().map(to_json).collect::<Value>().to_string() } else { as_table() });
        }
    }
    Ok(Exit::Success)
}
