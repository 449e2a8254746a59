//! Charges a request to one of its tenant's two rates: polls, which are delayed, or new work, which is refused.

use taskraft_coordinator::Refusal;
use taskraft_core::TaskId;
use taskraft_wire::Object;

use crate::dialect::fallback_tools::FallbackTool;
use crate::dialect::input;
use crate::flows::fallback_tools;
use crate::request::Request;

/// How the requests of one method are charged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Charge {
    Free,
    Poll,
    NewWork,
    /// Free while the task is live, because an answer or a cancel helps to end work. Otherwise it is a poll.
    FreeWhileLive,
    /// New work, except that a fallback tool is charged like the task method that it stands in for.
    ByTool,
}

/// What one request is charged.
#[derive(Debug, PartialEq, Eq)]
enum Cost {
    Free,
    /// A poll that is being delayed is released early when this task ends or asks a question.
    Poll(Option<TaskId>),
    NewWork,
}

impl Charge {
    /// Returns once the request may run.
    pub(super) async fn apply(self, request: &Request<'_>) -> Result<(), Refusal> {
        let coordinator = request.coordinator;
        let owner = &request.caller.owner;
        // The anonymous tenant has no quotas.
        if owner.tenant.is_anonymous() {
            return Ok(());
        }
        let is_live =
            |id| matches!(coordinator.tasks.get_local(owner, id), Ok(Some(view)) if view.task.end().is_none());
        match self.cost(request.params, is_live, |name| fallback_tools::find(request, name)) {
            Cost::Free => Ok(()),
            Cost::Poll(task) => coordinator.polls.admit(owner, task).await,
            Cost::NewWork => coordinator.rates.admit_work(&owner.tenant).await,
        }
    }

    fn cost(
        self,
        params: &Object<'_>,
        is_live: impl Fn(TaskId) -> bool,
        fallback_tool: impl Fn(&str) -> Option<FallbackTool>,
    ) -> Cost {
        let task = || TaskId::parse(&params.text("taskId")?);
        let task_in_arguments = || TaskId::parse(params.object("arguments")?.text("taskId")?.trim());
        match self {
            Self::Free => Cost::Free,
            Self::NewWork => Cost::NewWork,
            Self::FreeWhileLive if task().is_some_and(&is_live) => Cost::Free,
            Self::FreeWhileLive | Self::Poll => Cost::Poll(task()),
            Self::ByTool => match params.text("name").and_then(|name| fallback_tool(&name)) {
                Some(FallbackTool::Answer | FallbackTool::Cancel) if task_in_arguments().is_some_and(&is_live) => {
                    Cost::Free
                }
                Some(_) => Cost::Poll(None),
                // This call may only be answering a held task. If it is not, its handler charges it as new work too.
                None if input::has_request_state(params) => Cost::Poll(None),
                None => Cost::NewWork,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use taskraft_core::LogTime;

    use super::*;

    fn live() -> TaskId {
        TaskId::new(LogTime(1), 1)
    }

    fn ended() -> TaskId {
        TaskId::new(LogTime(1), 2)
    }

    fn cost(charge: Charge, params: &str) -> Cost {
        let fallback_tool = |name: &str| FallbackTool::ALL.into_iter().find(|tool| tool.default_name() == name);
        charge.cost(&Object::parse(params).unwrap(), |id| id == live(), fallback_tool)
    }

    #[test]
    fn a_poll_names_its_task_if_it_has_one() {
        assert_eq!(cost(Charge::Poll, &format!(r#"{{"taskId":"{}"}}"#, live())), Cost::Poll(Some(live())));
        assert_eq!(cost(Charge::Poll, r#"{"taskId":"x"}"#), Cost::Poll(None));
        assert_eq!(cost(Charge::Poll, "{}"), Cost::Poll(None));
    }

    #[test]
    fn an_answer_or_a_cancel_is_free_only_while_its_task_is_live() {
        let cost_for = |id| cost(Charge::FreeWhileLive, &format!(r#"{{"taskId":"{id}"}}"#));
        assert_eq!(cost_for(live()), Cost::Free);
        assert_eq!(cost_for(ended()), Cost::Poll(Some(ended())));
    }

    #[test]
    fn a_tool_call_is_new_work_unless_it_continues_an_earlier_one() {
        assert_eq!(cost(Charge::ByTool, r#"{"name":"echo"}"#), Cost::NewWork);
        assert_eq!(cost(Charge::ByTool, "{}"), Cost::NewWork);
        assert_eq!(cost(Charge::ByTool, r#"{"name":"echo","requestState":"x"}"#), Cost::Poll(None));
    }

    #[test]
    fn a_fallback_tool_costs_as_much_as_the_method_that_it_stands_in_for() {
        let call = |name, id| cost(Charge::ByTool, &format!(r#"{{"name":"{name}","arguments":{{"taskId":" {id}"}}}}"#));
        assert_eq!(call("wait_for_task", live()), Cost::Poll(None));
        for name in ["answer_task", "cancel_task"] {
            assert_eq!(call(name, live()), Cost::Free);
            assert_eq!(call(name, ended()), Cost::Poll(None));
        }
    }
}
