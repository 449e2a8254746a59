//! What clients asked and were told, task by task.

use std::time::Instant;

use taskraft_tests::JournalEntry;

/// What a task was made to do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskSpec {
    /// The task's index in the load. Its tool returns this number, so a result names its task.
    pub(crate) number: usize,
    pub(crate) retry_safe: bool,
    pub(crate) asks: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum End {
    Completed { number: usize, attempt: u32, word: Option<u32> },
    Failed(i64),
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Status {
    Unknown,
    Working,
    InputRequired,
    /// The string is the task's `lastUpdatedAt`, which must never change after the end.
    Ended(End, String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    Create,
    Answer(u32),
    Cancel,
    Poll(Status),
    StalePoll(Status),
}

/// A write is sent again until it is acknowledged, and all of that is one operation.
#[derive(Clone, Debug)]
pub(crate) struct Operation {
    pub(crate) action: Action,
    pub(crate) called: Instant,
    /// `None` if no reply came, so that the write may or may not have happened.
    pub(crate) returned: Option<Instant>,
    /// The node that gave the reply.
    pub(crate) node: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct TaskHistory {
    pub(crate) spec: TaskSpec,
    /// `None` until the create has been acknowledged.
    pub(crate) id: Option<String>,
    pub(crate) operations: Vec<Operation>,
}

/// A line of the workers' journal.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) task: String,
    pub(crate) resumes: bool,
    pub(crate) number: usize,
    pub(crate) attempt: u32,
    /// The worker's process id.
    pub(crate) worker: u32,
}

impl Run {
    pub(crate) fn parse(JournalEntry { task, event }: JournalEntry) -> Self {
        let [step, number, attempt, worker] = event.split(' ').collect::<Vec<_>>()[..] else { panic!("{event}") };
        let number = number.parse().unwrap();
        let attempt = attempt.parse().unwrap();
        let worker = worker.parse().unwrap();
        Self { task, resumes: step == "resume", number, attempt, worker }
    }
}

impl TaskHistory {
    /// Every end that a poll showed, with its time.
    pub(crate) fn ends(&self) -> impl Iterator<Item = (&End, &String)> {
        self.operations.iter().filter_map(|operation| match &operation.action {
            Action::Poll(Status::Ended(end, at)) | Action::StalePoll(Status::Ended(end, at)) => Some((end, at)),
            _ => None,
        })
    }

    /// Lists the operations, with times in milliseconds since the create was sent.
    pub(crate) fn describe(&self) -> String {
        let Some(first) = self.operations.first() else { return String::new() };
        let ms = |at: Instant| at.saturating_duration_since(first.called).as_millis();
        let line = |Operation { action, called, returned, node }: &Operation| {
            format!(
                "\n    {}..{} node {node}: {action:?}",
                ms(*called),
                returned.map_or("?".to_owned(), |at| ms(at).to_string())
            )
        };
        format!(
            "{} {:?}{}",
            self.id.as_deref().unwrap_or("?"),
            self.spec,
            self.operations.iter().map(line).collect::<String>()
        )
    }
}
