//! Records an administrator's change: in the replicated audit trail, and in this node's audit log.

use std::sync::Arc;

use taskraft_core::State;
use taskraft_proto::storage::command::Kind;
use taskraft_proto::storage::outcome::Code;
use taskraft_proto::storage::{Action, Audited};
use taskraft_raft::{Committed, Unavailable};

use crate::audit;
use crate::auth::{Administrator, Credential};
use crate::error::Refusal;
use crate::log::{LogWriter, StateReader};

const MAX_TEXT_BYTES: usize = 1024;
pub(super) const DELETE_TENANT: &str = "delete tenant";

/// The admin API's only way to the log.
#[derive(Clone)]
pub(crate) struct Trail {
    pub(crate) log: Arc<dyn LogWriter>,
    pub(crate) state: StateReader,
}

/// What the trail says of a change. None of it may be a secret.
pub(super) fn action(name: &str, target: &str, tenant: &str, details: &str) -> Action {
    let cut = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
    Action {
        key: String::new(),
        name: name.to_owned(),
        target: cut(target),
        tenant: tenant.to_owned(),
        details: cut(details),
    }
}

/// A log through which a command is committed together with its record.
pub(super) struct AuditedLog {
    trail: Trail,
    by: Credential,
    actions: Vec<Action>,
}

impl Trail {
    pub(super) fn log_for(&self, by: &Administrator, mut actions: Vec<Action>) -> AuditedLog {
        let key = if let Credential::ApiKey { id } = &by.credential { id.clone() } else { by.credential.name() };
        actions.iter_mut().for_each(|action| action.key.clone_from(&key));
        AuditedLog { trail: self.clone(), by: by.credential.clone(), actions }
    }

    /// A repeat that finds its change made counts as `Done`.
    pub(super) async fn commit(&self, by: &Administrator, action: Action, command: Kind) -> Result<Code, Refusal> {
        let code = self.log_for(by, vec![action]).propose(command).await?.outcome.code();
        Ok(if code == Code::Exists { Code::Done } else { code })
    }

    /// For a change that no command makes. It has happened, so a failure here is not the caller's.
    pub(super) async fn record(&self, by: &Administrator, action: Action) {
        let log = self.log_for(by, vec![action]);
        log.write_audit_log();
        // A task of its own finishes this even if the caller goes away.
        let recording = async move {
            if log.trail.state.read(State::has_servers) && log.trail.log.propose(log.wrap(None)).await.is_err() {
                tracing::warn!("a change is in this node's audit log, and may be missing from the audit trail");
            }
        };
        let _ = tokio::spawn(recording).await;
    }
}

impl AuditedLog {
    fn wrap(&self, command: Option<Kind>) -> Kind {
        let command = command.map(|command| Box::new(command.into()));
        Kind::Audited(Box::new(Audited { command, actions: self.actions.clone(), nonce: rand::random() }))
    }

    fn write_audit_log(&self) {
        for Action { name, target, tenant, details, .. } in &self.actions {
            audit::action(&self.by.name(), name, target, tenant, details);
        }
    }
}

#[tonic::async_trait]
impl LogWriter for AuditedLog {
    async fn propose(&self, command: Kind) -> Result<Committed, Unavailable> {
        let command = if self.trail.state.read(State::has_servers) { self.wrap(Some(command)) } else { command };
        let committed = self.trail.log.propose(command).await?;
        let code = committed.outcome.code();
        if code == Code::Done || (code == Code::Exists && committed.repeated) {
            self.write_audit_log();
        }
        Ok(committed)
    }

    fn is_short_of_disk(&self) -> bool {
        self.trail.log.is_short_of_disk()
    }
}
