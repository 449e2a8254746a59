//! What a client is sent while its request is held: the task's status, its progress and its questions, each once.

use std::collections::HashMap;
use std::collections::HashSet;

use taskraft_coordinator::{Status, TaskView};
use taskraft_core::TaskId;
use taskraft_proto::worker::Question;
use taskraft_wire::{Object, headers, notification};

use super::hold::{Hold, HoldKind};
use crate::dialect::tasks;
use crate::error::Error;
use crate::flows::questions;
use crate::request::{Request, Version};

/// Why the client is being notified.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trigger {
    /// The task may have changed. Only what is new is sent.
    Change,
    /// The heartbeat is due. Progress is sent even if it has not changed.
    Heartbeat,
}

pub(super) struct Notifier<'a> {
    request: &'a Request<'a>,
    hold: &'a Hold,
    task: TaskId,
    is_open: bool,
    sent_status: Option<Status>,
    sent_progress: Option<SentProgress>,
    /// For the key of each question that has been asked on this stream, the id of its request.
    asked: HashMap<String, String>,
}

struct SentProgress {
    number: f64,
    message: String,
}

impl<'a> Notifier<'a> {
    pub(super) fn new(request: &'a Request<'a>, hold: &'a Hold, task: TaskId) -> Self {
        Self { request, hold, task, is_open: false, sent_status: None, sent_progress: None, asked: HashMap::new() }
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open
    }

    /// Clients before 2025-11-25 fail on the empty event that carries the id, and 2026 has no resumption.
    pub(super) fn is_resumable(&self) -> bool {
        self.request.caller.version == Version::November2025
            && self.request.responder.can_stream()
            && !self.request.is_batched
    }

    /// Opens the stream, unless it is open already.
    pub(super) async fn open(&mut self) -> Result<(), Error> {
        if self.is_open {
            return Ok(());
        }
        self.is_open = true;
        let Request { coordinator, caller, responder, .. } = self.request;
        let resume_id = if self.is_resumable() {
            Some(self.hold.to_event_id(&coordinator.seal_key.sealer().await?, &caller.owner))
        } else {
            None
        };
        responder.set_header(headers::TASK_ID, headers::encode(&self.hold.task));
        responder.open_stream(resume_id.as_deref()).await;
        Ok(())
    }

    pub(super) async fn notify(
        &mut self,
        view: &TaskView,
        questions: &[&Question],
        trigger: Trigger,
    ) -> Result<(), Error> {
        self.open().await?;
        self.notify_status(view).await;
        self.notify_progress(view, trigger).await;
        for question in questions {
            if !self.asked.contains_key(&question.key) {
                let id = questions::ask_for_task(self.request, self.task, question, self.related_task()).await?;
                self.asked.insert(question.key.clone(), id);
            }
        }
        Ok(())
    }

    /// Cancels the requests whose questions the tool no longer asks, so that the host closes their dialogs.
    pub(super) async fn notify_withdrawn(&mut self, view: &TaskView) {
        if self.asked.is_empty() {
            return;
        }
        // A client that has answered needs no cancel. Where that is not known, it gets one, and ignores it.
        let answered = view.task.questions.iter().filter(|question| question.answered && question.expires_at.is_none());
        let open = view.open_questions().map(|question| question.key);
        let kept: HashSet<_> = answered.map(|question| question.key.clone()).chain(open).collect();
        let has_ended = view.task.end().is_some();
        let is_withdrawn = |key: &String| {
            if has_ended {
                view.task.questions.iter().any(|question| question.withdrawn && question.key == *key)
            } else {
                !kept.contains(key)
            }
        };
        for (_, id) in Vec::from_iter(self.asked.extract_if(|key, _| is_withdrawn(key))) {
            let params = Object::new().with("requestId", id).with("reason", "The tool withdrew the question");
            self.request.responder.send(&notification("notifications/cancelled", &params.to_json())).await;
        }
    }

    pub(super) async fn notify_status(&mut self, view: &TaskView) {
        if !self.is_open || self.hold.kind != HoldKind::Result || self.sent_status == Some(view.status()) {
            return;
        }
        self.sent_status = Some(view.status());
        let task = tasks::summary(self.request.caller, view).to_json();
        self.request.responder.send(&notification("notifications/tasks/status", &task)).await;
    }

    async fn notify_progress(&mut self, view: &TaskView, trigger: Trigger) {
        let Some(token) = &self.hold.progress_token else { return };
        let progress = view.task.progress.as_deref();
        let reported = progress.map_or(0.0, |progress| progress.progress);
        let total = progress.and_then(|progress| progress.total);
        let Some(number) = next_number(self.sent_progress.as_ref(), reported, &view.message, trigger) else { return };
        self.sent_progress = Some(SentProgress { number, message: view.message.clone() });
        let mut params = tasks::progress_params(token, number, total, &view.message);
        if let Some(task) = self.related_task() {
            params = tasks::with_related_task(params, task);
        }
        self.request.responder.send(&notification("notifications/progress", &params.to_json())).await;
    }

    /// Only the client of `tasks/result` knows of the task, so only its messages name it.
    fn related_task(&self) -> Option<TaskId> {
        (self.hold.kind == HoldKind::Result).then_some(self.task)
    }
}

/// The number for the next progress notification, or `None` if there is nothing to send.
fn next_number(last: Option<&SentProgress>, reported: f64, message: &str, trigger: Trigger) -> Option<f64> {
    let Some(last) = last.filter(|last| reported <= last.number) else { return Some(reported) };
    if trigger == Trigger::Change && last.message == message {
        return None;
    }
    // MCP requires the number to rise with every notification, even if the tool's own has not.
    Some((last.number + 1e-6).max(last.number.next_up()).min(f64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(number: f64) -> SentProgress {
        SentProgress { number, message: "Running".to_owned() }
    }

    #[test]
    fn progress_is_sent_as_reported_when_it_is_the_first_or_has_risen() {
        assert_eq!(next_number(None, 0.0, "Running", Trigger::Change), Some(0.0));
        assert_eq!(next_number(Some(&sent(1.0)), 2.0, "Running", Trigger::Change), Some(2.0));
    }

    #[test]
    fn progress_that_has_not_risen_is_sent_only_with_a_new_message_or_a_heartbeat() {
        assert_eq!(next_number(Some(&sent(1.0)), 1.0, "Running", Trigger::Change), None);
        assert_eq!(next_number(Some(&sent(1.0)), 0.0, "Queued", Trigger::Change), Some(1.000001));
        assert_eq!(next_number(Some(&sent(1.0)), 1.0, "Running", Trigger::Heartbeat), Some(1.000001));
    }

    #[test]
    fn a_large_number_still_rises_and_stays_finite() {
        assert!(next_number(Some(&sent(1e20)), 0.0, "", Trigger::Heartbeat).unwrap() > 1e20);
        assert_eq!(next_number(Some(&sent(f64::MAX)), 0.0, "", Trigger::Heartbeat), Some(f64::MAX));
    }
}
