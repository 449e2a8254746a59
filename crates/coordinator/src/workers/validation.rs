//! Checks a worker's writes and replies, which are later put into replies to clients as they are.

use std::collections::BTreeMap;

use prost::Message;
use serde_json::value::RawValue;
use taskraft_core::{MAX_KEY_BYTES, MAX_STATUS_ITEMS};
use taskraft_core::{MAX_QUESTIONS, WorkerId, describe_reason};
use taskraft_proto::codes;
use taskraft_proto::limits::MAX_DELAY_MS;
use taskraft_proto::storage::Report;
use taskraft_proto::worker::{
    Failure, GiveBack, Progress, Question, Reason, WorkerStatus, Write, direct_reply, write::End,
};

use super::entries;
use crate::error::Refusal;
use crate::json;
use crate::limits::Limits;

const MAX_DETAIL_BYTES: usize = 200;
const MAX_GIVE_BACK_DELAY_MS: u64 = 3_600_000;
const MAX_RETRY_DELAY_MS: u64 = 24 * 3_600_000;

/// A worker's holds are written again with each change of its record.
const MAX_HOLDS_BYTES: usize = 256 << 10;

fn check_object<'a>(what: &str, text: &'a [u8], limits: &Limits) -> Result<BTreeMap<String, &'a RawValue>, Refusal> {
    Refusal::check_size(what, text.len(), "max_result_bytes", limits.max_result_bytes)?;
    json::check_depth(what, text, limits.max_json_depth)?;
    json::members(text).ok_or_else(|| Refusal::Internal(format!("{what} is not a JSON object")))
}

fn check_failure(failure: &Failure, limits: &Limits) -> Result<(), Refusal> {
    let what = "The tool's error";
    Refusal::check_size(what, failure.message.len() + failure.data.len(), "max_result_bytes", limits.max_result_bytes)?;
    json::check_depth(what, &failure.data, limits.max_json_depth)?;
    if !failure.data.is_empty() && serde_json::from_slice::<&RawValue>(&failure.data).is_err() {
        return Err(Refusal::Internal(format!("{what} has data that is not JSON")));
    }
    Ok(())
}

fn check_input(questions: &[Question], state: Option<&[u8]>, limits: &Limits) -> Result<(), Refusal> {
    let state_bytes = state.map_or(0, <[u8]>::len);
    Refusal::check_size("The tool's checkpoint", state_bytes, "max_checkpoint_bytes", limits.max_checkpoint_bytes)?;
    if questions.len() > MAX_QUESTIONS {
        return Err(Refusal::OverLimit(format!(
            "The tool asked for too much input: a task may have {MAX_QUESTIONS} questions"
        )));
    }
    let asked_bytes = questions.iter().map(|question| question.key.len() + question.request.len()).sum();
    Refusal::check_size("The tool's questions", asked_bytes, "max_result_bytes", limits.max_result_bytes)?;
    questions.iter().try_for_each(|question| {
        if question.key.is_empty() || question.key.len() > MAX_KEY_BYTES {
            return Err(Refusal::Internal(format!(
                "The key of a tool's question must have 1 to {MAX_KEY_BYTES} bytes"
            )));
        }
        check_object("The tool's question", &question.request, limits).map(drop)
    })
}

fn sanitize_progress(progress: &mut Progress, limits: &Limits) {
    progress.message.truncate(progress.message.floor_char_boundary(limits.max_status_bytes));
    progress.total = progress.total.filter(|total| total.is_finite());
    if !progress.progress.is_finite() {
        progress.progress = 0.0;
    }
}

fn sanitize_reason(reason: &mut Option<Reason>) {
    if let Some(Reason { detail, .. }) = reason {
        detail.truncate(detail.floor_char_boundary(MAX_DETAIL_BYTES));
    }
}

fn sanitize_give_back(given: &mut GiveBack) {
    given.delay_ms = given.delay_ms.min(MAX_GIVE_BACK_DELAY_MS);
    sanitize_reason(&mut given.reason);
}

/// Cuts a status down to its bounds. A hold that is dropped costs only some give-backs.
pub(crate) fn admit_status(mut status: WorkerStatus) -> WorkerStatus {
    sanitize_reason(&mut status.reason);
    status.ended_homes.truncate(MAX_STATUS_ITEMS);
    status.holds.truncate(MAX_STATUS_ITEMS);
    let mut bytes = 0;
    status.holds.retain_mut(|hold| {
        sanitize_reason(&mut hold.reason);
        bytes += hold.encoded_len();
        bytes <= MAX_HOLDS_BYTES
    });
    status
}

/// Leaves only what format 1 has. A give-back becomes the failure that a worker without that feature would send.
pub(super) fn strip_for_format_1(write: &mut Write) {
    write.withdrawn.clear();
    write.output.clear();
    write.output_dropped = 0;
    let waits = matches!(&write.end, Some(End::Suspend(suspend)) if *suspend != Default::default());
    if waits || !write.journal.is_empty() || write.questions.iter().any(|question| question.timeout_ms.is_some()) {
        *write =
            std::mem::take(write).into_failure(Refusal::NeedsUpgrade("A step, a sleep, a call or a deadline").into());
    }
    if let Some(End::Failure(failure)) = &mut write.end {
        failure.retry_after_ms = None;
    }
    if let Some(End::GiveBack(given)) = &write.end {
        let cause = describe_reason(&given.reason.clone().unwrap_or_default());
        let failure = Failure::new(codes::NO_WORKER, format!("The call did not start: {cause}"));
        write.end = Some(End::Failure(Failure { retryable: true, ..failure }));
    }
}

/// The text of a result with `isError`, which becomes the task's status message. It is empty for any other result.
fn tool_error(result: &BTreeMap<String, &RawValue>, limits: &Limits) -> String {
    #[derive(serde::Deserialize)]
    struct Block {
        text: Option<String>,
    }
    if result.get("isError").is_none_or(|flag| flag.get() != "true") {
        return String::new();
    }
    let content = result.get("content").and_then(|content| serde_json::from_str::<Vec<Block>>(content.get()).ok());
    let text = content.into_iter().flatten().find_map(|block| block.text).unwrap_or_default();
    match &text[..text.floor_char_boundary(limits.max_status_bytes)] {
        "" => "The tool reported an error".to_owned(),
        text => text.to_owned(),
    }
}

/// The delay that an error result asks for before another attempt.
fn retry_hint(result: &BTreeMap<String, &RawValue>) -> Option<u64> {
    let hint = json::members(result.get("_meta")?.get().as_bytes())?.remove(taskraft_wire::names::RETRY_AFTER)?;
    let delay_ms = hint.get().parse::<f64>().ok().filter(|delay_ms| *delay_ms >= 0.0)?;
    Some(MAX_RETRY_DELAY_MS.min(delay_ms.ceil() as u64))
}

/// Returns what the report says of the write's result.
fn check_write(write: &mut Write, limits: &Limits) -> Result<Report, Refusal> {
    check_input(&write.questions, write.checkpoint.as_deref(), limits)?;
    entries::admit_journal(&mut write.journal, limits)?;
    entries::admit_output(&mut write.output, limits)?;
    let mut report = Report::default();
    if !write.output.is_empty() {
        report.max_output_bytes = limits.max_output_bytes as u64;
    }
    match &mut write.end {
        Some(End::Result(result)) => {
            let result = check_object("The tool's result", result, limits)?;
            report.tool_error = tool_error(&result, limits);
            if !report.tool_error.is_empty() {
                report.retry_after_ms = retry_hint(&result);
            }
        }
        Some(End::Failure(failure)) => {
            check_failure(failure, limits)?;
            failure.retry_after_ms = failure.retry_after_ms.map(|delay_ms| delay_ms.min(MAX_RETRY_DELAY_MS));
        }
        Some(End::Suspend(suspend)) => entries::check_suspend(suspend)?,
        Some(End::Stopped(_) | End::GiveBack(_)) | None => {}
    }
    Ok(report)
}

/// A write that breaks a rule becomes one that fails its own task, so that the worker's other tasks go on.
pub(crate) fn admit_write(worker: WorkerId, mut write: Write, limits: &Limits) -> Report {
    if let Some(progress) = &mut write.progress {
        sanitize_progress(progress, limits);
    }
    if let Some(End::GiveBack(given)) = &mut write.end {
        sanitize_give_back(given);
    }
    write.withdrawn.retain(|key| key.len() <= MAX_KEY_BYTES);
    write.withdrawn.truncate(MAX_QUESTIONS);
    for timeout_ms in write.questions.iter_mut().filter_map(|question| question.timeout_ms.as_mut()) {
        *timeout_ms = MAX_DELAY_MS.min(*timeout_ms);
    }
    match check_write(&mut write, limits) {
        Ok(report) => Report { worker: worker.0, write: Some(write), ..report },
        Err(refusal) => {
            Report { worker: worker.0, write: Some(write.into_failure(refusal.into())), ..Report::default() }
        }
    }
}

/// A reply that breaks a rule becomes the call's failure.
pub(crate) fn admit_reply(mut reply: direct_reply::Kind, limits: &Limits) -> direct_reply::Kind {
    use direct_reply::Kind;
    let checked = match &mut reply {
        Kind::Progress(progress) => {
            sanitize_progress(progress, limits);
            Ok(())
        }
        Kind::GiveBack(given) => {
            sanitize_give_back(given);
            Ok(())
        }
        Kind::Result(result) => check_object("The result", result, limits).map(drop),
        Kind::Failure(failure) => check_failure(failure, limits),
        Kind::InputRequired(input) => check_input(&input.questions, input.state.as_deref(), limits),
    };
    checked.map_or_else(|refusal| Kind::Failure(refusal.into()), |()| reply)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::workers) const LIMITS: Limits = Limits {
        max_argument_bytes: 100,
        max_result_bytes: 100,
        max_checkpoint_bytes: 100,
        max_status_bytes: 4,
        max_json_depth: 3,
        max_output_bytes: 1 << 20,
    };

    fn admit_result(json: &str) -> Report {
        let end = Some(End::Result(json.to_owned().into()));
        admit_write(WorkerId(1), Write { end, ..Write::default() }, &LIMITS)
    }

    #[test]
    fn a_result_that_is_too_large_too_deep_or_no_object_fails_its_task() {
        let large = format!(r#"{{"a":"{}"}}"#, "x".repeat(100));
        for (json, cause) in
            [(&*large, "max_result_bytes"), (r#"{"a":[[[]]]}"#, "max_json_depth"), ("[]", "not a JSON object")]
        {
            let end = admit_result(json).write.unwrap().end;
            assert!(matches!(&end, Some(End::Failure(failure)) if failure.message.contains(cause)), "{end:?}");
        }
    }

    #[test]
    fn a_tool_errors_first_text_is_cut_at_a_character() {
        assert_eq!(admit_result(r#"{"isError":true,"content":[{},{"text":"café!"}]}"#).tool_error, "caf");
        assert_eq!(admit_result(r#"{"isError":true}"#).tool_error, "The tool reported an error");
        assert_eq!(admit_result(r#"{"content":[{"text":"fine"}]}"#).tool_error, "");
    }

    #[test]
    fn a_status_is_cut_down_to_its_bounds() {
        let reason = Some(Reason { detail: "é".repeat(500), ..Reason::default() });
        let hold = taskraft_proto::worker::Hold { tenant: "t".repeat(300), subject: None, reason: reason.clone() };
        let status = admit_status(WorkerStatus { reason, holds: vec![hold; 5000], ..WorkerStatus::default() });
        assert_eq!(status.reason.unwrap().detail, "é".repeat(100));
        assert_eq!(status.holds.len(), MAX_HOLDS_BYTES / status.holds[0].encoded_len());
    }

    #[test]
    fn in_format_1_a_give_back_is_a_failure_that_may_be_retried() {
        let end = Some(End::GiveBack(GiveBack::default()));
        let mut write = Write { end, withdrawn: vec!["sure?".to_owned()], ..Write::default() };
        strip_for_format_1(&mut write);
        assert!(matches!(&write.end, Some(End::Failure(failure)) if failure.retryable), "{write:?}");
        let report = admit_write(WorkerId(1), write, &LIMITS);
        assert_eq!(taskraft_core::format_of(&taskraft_proto::storage::command::Kind::Report(report)), 1);
    }

    #[test]
    fn progress_loses_what_json_cannot_hold() {
        let progress = Some(Progress { progress: f64::NAN, total: Some(f64::INFINITY), message: "working".into() });
        let admitted = admit_write(WorkerId(1), Write { progress, ..Write::default() }, &LIMITS).write.unwrap();
        assert_eq!(admitted.progress, Some(Progress { progress: 0.0, total: None, message: "work".into() }));
    }
}
