//! A task as one sequential object. Its worker acts unseen, so a poll may be the first to show what the worker did.

use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation};

use crate::history::{Act, End, Life, Seen};

const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Task;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum State {
    Absent,
    Running,
    Asking,
    Answered(u32),
    /// A cancel was acknowledged, though it may have found the task ended. With the answer that it had by then.
    Over(Option<u32>),
    Ended(Seen),
}

impl State {
    fn answer(&self) -> Option<u32> {
        match self {
            Self::Answered(word) | Self::Over(Some(word)) => Some(*word),
            _ => None,
        }
    }

    fn after(&self, act: &Act) -> Option<Self> {
        Some(match (self, act) {
            (Self::Absent, Act::Create) => Self::Running,
            (Self::Absent, Act::Poll(Seen::Unknown)) => Self::Absent,
            (Self::Absent, _) | (_, Act::Create | Act::Poll(Seen::Unknown)) => return None,
            (Self::Ended(end), Act::Poll(seen)) => return (seen == end).then(|| self.clone()),
            // Clients answer only once they have seen the question, if only in a stale reply.
            (Self::Running | Self::Asking, Act::Answer(word)) => Self::Answered(*word),
            (Self::Ended(_), _) | (_, Act::Answer(_) | Act::StalePoll(_)) => self.clone(),
            (_, Act::Cancel) => Self::Over(self.answer()),
            (Self::Running | Self::Answered(_), Act::Poll(Seen::Working)) => self.clone(),
            (Self::Running | Self::Asking, Act::Poll(Seen::InputRequired)) => Self::Asking,
            (_, Act::Poll(seen @ Seen::Ended(end, _))) => {
                let is_possible = match end {
                    End::Completed { word, .. } => *word == self.answer(),
                    End::Failed(_) => true,
                    End::Cancelled => matches!(self, Self::Over(_)),
                };
                is_possible.then(|| Self::Ended(seen.clone()))?
            }
            (_, Act::Poll(Seen::Working | Seen::InputRequired)) => return None,
        })
    }
}

impl Model for Task {
    type State = State;
    type Op = Act;
    type Metadata = ();

    fn init() -> State {
        State::Absent
    }

    fn step(state: &State, act: &Act) -> (bool, State) {
        state.after(act).map_or((false, state.clone()), |next| (true, next))
    }
}

/// A check that runs out of time counts as failed.
pub(crate) fn is_linearizable(life: &Life) -> bool {
    let Some(start) = life.operations.first().map(|first| first.called) else { return true };
    let nanos = |at: std::time::Instant| at.saturating_duration_since(start).as_nanos() as i64;
    let operations = life.operations.iter().map(|operation| Operation::<Task> {
        client_id: None,
        call_time: nanos(operation.called),
        return_time: operation.returned.map_or(i64::MAX, nanos),
        op: operation.act.clone(),
        metadata: None,
    });
    porcupine_rs::check_operations_timeout(&operations.collect::<Vec<_>>(), CHECK_TIMEOUT) == CheckResult::Ok
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{self, Script};

    /// Each act with the millisecond of its call and of its return, after a create.
    fn holds(acts: &[(u64, u64, Act)]) -> bool {
        let start = std::time::Instant::now();
        let at = |ms: &u64| start + Duration::from_millis(*ms);
        let operations = [&[(0, 1, Act::Create)], acts].concat().into_iter();
        let operations = operations.map(|(from, to, act)| history::Operation {
            act,
            called: at(&from),
            returned: Some(at(&to)),
            node: 0,
        });
        let script = Script { number: 0, retry_safe: false, asks: true };
        is_linearizable(&Life { script, id: None, operations: operations.collect() })
    }

    fn ended(end: End) -> Act {
        Act::Poll(Seen::Ended(end, String::new()))
    }

    #[test]
    fn only_a_concurrent_or_a_stale_poll_may_miss_an_acknowledged_write() {
        for (write, old) in [(Act::Cancel, Seen::Working), (Act::Answer(1), Seen::InputRequired)] {
            assert!(holds(&[(2, 5, write.clone()), (3, 7, Act::Poll(old.clone()))]));
            assert!(holds(&[(2, 5, write.clone()), (6, 7, Act::StalePoll(old.clone()))]));
            assert!(!holds(&[(2, 5, write), (6, 7, Act::Poll(old))]));
        }
        assert!(!holds(&[(2, 3, Act::Poll(Seen::Unknown))]));
    }

    #[test]
    fn the_first_answer_wins_and_an_end_needs_its_cause() {
        let completed = |word| ended(End::Completed { number: 0, attempt: 1, word: Some(word) });
        assert!(holds(&[(2, 5, Act::Answer(1)), (4, 7, Act::Answer(2)), (8, 9, completed(2))]));
        assert!(!holds(&[(2, 3, Act::Answer(1)), (4, 7, Act::Answer(2)), (8, 9, completed(2))]));
        assert!(!holds(&[(2, 3, Act::Cancel), (4, 7, Act::Answer(2)), (8, 9, completed(2))]));
        assert!(!holds(&[(2, 3, ended(End::Cancelled))]));
        assert!(!holds(&[(2, 3, ended(End::Failed(1))), (4, 5, Act::Cancel), (6, 7, ended(End::Cancelled))]));
    }
}
