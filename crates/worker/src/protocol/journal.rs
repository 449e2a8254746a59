//! One run's view of its task's journal: which keys earlier runs have recorded, and which are new.
//!
//! After a resume the handler runs from its top. Each step, timer and call names a key. If the journal has the key, the
//! handler gets what is recorded there. Otherwise a new entry goes into the next report.
//!
//! Code outside steps runs again, and would write its output again. So while the journal has keys that this run has not
//! reached, output is held back. Reaching such a key shows that an earlier run wrote the same, and the held entries are
//! dropped. Anything new releases them.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use taskraft_proto::codes;
use taskraft_proto::limits::{MAX_DELAY_MS, MAX_JOURNAL_ENTRIES, MAX_KEY_BYTES, MAX_STEP_BYTES};
use taskraft_proto::worker::{Child, ChildCall, Failure, JournalEntry, OutputEntry, Timer, journal_entry::Kind};

use super::handler::Report;
use super::limits::Limits;
use super::output::OutputBuffer;

/// What a timer or a call has come to.
#[derive(Clone, Debug, PartialEq)]
pub enum Settled {
    /// The timer has fired.
    Timer,
    /// The child has ended, so it has an outcome.
    Child(Child),
    /// The call made no child.
    Refused(Failure),
}

#[derive(Default)]
pub(crate) struct Journal {
    limits: Limits,
    /// What earlier runs have recorded.
    earlier: Vec<JournalEntry>,
    /// The positions of the earlier entries that this run has not reached.
    unreached: HashMap<String, u32>,
    /// The same, for the questions that were answered before this run.
    unreached_answers: HashSet<String>,
    /// The handler has yet to be given the timer or the child that it was resumed for.
    has_news: bool,
    is_replaying: bool,
    held: OutputBuffer,
    used_keys: HashSet<String>,
    used_questions: HashSet<String>,
    /// The positions of the timers that this run has started or reached.
    timers: HashSet<u32>,
    len: u32,
    /// Each running step has a place reserved, so that no limit can keep it from being recorded.
    running_steps: usize,
    value_bytes: usize,
}

pub(crate) fn misuse(message: impl Into<String>) -> Failure {
    Failure::new(codes::INTERNAL_ERROR, message)
}

fn changed_kind(key: &str) -> Failure {
    misuse(format!(
        "An earlier run used the key {key:?} for something else. A handler must make the same calls in each run"
    ))
}

fn use_once(used: &mut HashSet<String>, key: &str) -> Result<(), Failure> {
    if key.is_empty() || key.len() > MAX_KEY_BYTES {
        return Err(misuse(format!("A key must have 1 to {MAX_KEY_BYTES} bytes")));
    }
    if !used.insert(key.to_owned()) {
        return Err(misuse(format!(
            "The key {key:?} is used twice in this task. In a loop, put the counter in the key"
        )));
    }
    Ok(())
}

/// When a timer or a call was settled, and how.
fn settled(entry: &JournalEntry) -> Option<(u64, Settled)> {
    match entry.kind.as_ref()? {
        Kind::Timer(timer) if timer.fired => Some((timer.due_at_ms, Settled::Timer)),
        Kind::Child(child) if child.outcome.is_some() => Some((child.ended_at_ms, Settled::Child(child.clone()))),
        Kind::Refusal(refusal) => Some((0, Settled::Refused(refusal.clone()))),
        _ => None,
    }
}

impl Journal {
    /// `answered` has the keys of the questions that earlier runs have asked, and that have an answer.
    pub(crate) fn new(earlier: Vec<JournalEntry>, answered: HashSet<String>, limits: Limits) -> Self {
        Self {
            limits,
            unreached: (0..).zip(&earlier).map(|(position, entry)| (entry.key.clone(), position)).collect(),
            has_news: earlier.iter().any(|entry| entry.awaited && settled(entry).is_some()),
            is_replaying: !earlier.is_empty() || !answered.is_empty(),
            unreached_answers: answered,
            len: earlier.len() as u32,
            value_bytes: earlier.iter().map(JournalEntry::value_bytes).sum(),
            earlier,
            ..Self::default()
        }
    }

    pub(crate) fn is_timer(&self, position: u32) -> bool {
        self.timers.contains(&position)
    }

    pub(crate) fn log(&mut self, entry: OutputEntry, report: &mut Report) {
        let buffer = if self.is_replaying { &mut self.held } else { &mut report.output };
        buffer.push(entry, self.limits.max_output_bytes);
    }

    /// Releases the held output. Call it when the handler ends, too.
    pub(crate) fn end_replay(&mut self, report: &mut Report) {
        self.is_replaying = false;
        report.output.append(std::mem::take(&mut self.held));
    }

    fn end_replay_if_caught_up(&mut self, report: &mut Report) {
        if self.unreached.is_empty() && self.unreached_answers.is_empty() && !self.has_news {
            self.end_replay(report);
        }
    }

    /// Returns the key's position if an earlier run has recorded it. Otherwise there is room for one more entry.
    fn reach(&mut self, key: &str, report: &mut Report) -> Result<Option<u32>, Failure> {
        if !self.unreached.contains_key(key) && self.len as usize + self.running_steps >= MAX_JOURNAL_ENTRIES {
            let message =
                format!("A task may have {MAX_JOURNAL_ENTRIES} steps, sleeps and calls, and {key:?} is one more");
            return Err(Failure::new(codes::OVER_LIMIT, message));
        }
        use_once(&mut self.used_keys, key)?;
        let position = self.unreached.remove(key);
        if position.is_some() {
            self.held = OutputBuffer::default();
            self.end_replay_if_caught_up(report);
        } else {
            self.end_replay(report);
        }
        Ok(position)
    }

    pub(crate) fn reach_question(&mut self, key: &str, report: &mut Report) -> Result<(), Failure> {
        use_once(&mut self.used_questions, key)?;
        if self.unreached_answers.contains(key) {
            self.held = OutputBuffer::default();
            self.forget_answer(key, report);
        } else {
            self.end_replay(report);
        }
        Ok(())
    }

    /// For a handler that reads an answer by itself. It may have got there by another way than before.
    pub(crate) fn forget_answer(&mut self, key: &str, report: &mut Report) {
        self.unreached_answers.remove(key);
        self.end_replay_if_caught_up(report);
    }

    fn append(&mut self, key: &str, kind: Kind, report: &mut Report) -> u32 {
        report.journal.push(JournalEntry { key: key.to_owned(), kind: Some(kind), awaited: false });
        self.len += 1;
        self.len - 1
    }

    /// Returns what is recorded for the step. If nothing is, the step must run, and then be ended.
    pub(crate) fn begin_step(
        &mut self,
        key: &str,
        report: &mut Report,
    ) -> Result<Option<Result<Bytes, Failure>>, Failure> {
        let Some(position) = self.reach(key, report)? else {
            self.running_steps += 1;
            return Ok(None);
        };
        match &self.earlier[position as usize].kind {
            Some(Kind::Value(value)) => Ok(Some(Ok(value.clone()))),
            Some(Kind::Failure(failure)) => Ok(Some(Err(failure.clone()))),
            _ => Err(changed_kind(key)),
        }
    }

    /// Records a step's outcome. A value that is over a limit is recorded as the failure that this returns.
    pub(crate) fn end_step(
        &mut self,
        key: &str,
        outcome: Result<Bytes, Failure>,
        report: &mut Report,
    ) -> Result<(), Failure> {
        self.running_steps -= 1;
        let checked = outcome.as_ref().map_or(Ok(()), |value| self.count_value(key, value.len()));
        let kind =
            checked.clone().and(outcome).map_or_else(|failure| Kind::Failure(failure.for_journal()), Kind::Value);
        self.append(key, kind, report);
        checked
    }

    fn count_value(&mut self, key: &str, bytes: usize) -> Result<(), Failure> {
        self.limits.check_result(&format!("The result of the step {key:?}"), bytes)?;
        if self.value_bytes + bytes > MAX_STEP_BYTES {
            let message =
                format!("The results of a task's steps may have {MAX_STEP_BYTES} bytes, and {key:?} is over that");
            return Err(Failure::new(codes::OVER_LIMIT, message));
        }
        self.value_bytes += bytes;
        Ok(())
    }

    /// Ends a step without a record, so that it may run again.
    pub(crate) fn discard_step(&mut self, key: &str) {
        self.running_steps -= 1;
        self.used_keys.remove(key);
    }

    /// Returns the timer's position.
    pub(crate) fn start_timer(&mut self, key: &str, delay_ms: u64, report: &mut Report) -> Result<u32, Failure> {
        let timer = Timer { delay_ms: delay_ms.min(MAX_DELAY_MS), ..Timer::default() };
        let position = match self.reach(key, report)? {
            None => self.append(key, Kind::Timer(timer), report),
            Some(position) if matches!(self.earlier[position as usize].kind, Some(Kind::Timer(_))) => position,
            Some(_) => return Err(changed_kind(key)),
        };
        self.timers.insert(position);
        Ok(position)
    }

    /// Returns the call's position.
    pub(crate) fn start_call(&mut self, key: &str, call: ChildCall, report: &mut Report) -> Result<u32, Failure> {
        self.limits.check_arguments(call.arguments.len())?;
        match self.reach(key, report)? {
            None => Ok(self.append(key, Kind::Call(call), report)),
            Some(position) => match self.earlier[position as usize].kind {
                Some(Kind::Child(_) | Kind::Refusal(_)) => Ok(position),
                _ => Err(changed_kind(key)),
            },
        }
    }

    /// What the timer or the call has come to. That never changes within a run.
    pub(crate) fn outcome_of(&mut self, position: u32, report: &mut Report) -> Option<Settled> {
        let entry = self.earlier.get(position as usize)?;
        let (_, outcome) = settled(entry)?;
        if entry.awaited && self.has_news {
            self.has_news = false;
            self.held = OutputBuffer::default();
            self.end_replay(report);
        }
        Some(outcome)
    }

    /// The index among `positions` of the one that was settled first. It is recorded, so that every run gets the same.
    pub(crate) fn first(
        &mut self,
        key: &str,
        positions: &[u32],
        report: &mut Report,
    ) -> Result<Option<usize>, Failure> {
        if positions.is_empty() {
            return Err(misuse("There is no first of nothing"));
        }
        let settled_at =
            |(index, position): (usize, &u32)| Some((settled(self.earlier.get(*position as usize)?)?.0, index));
        let winner = positions.iter().enumerate().filter_map(settled_at).min().map(|(_, index)| index);
        if !self.unreached.contains_key(key) {
            let Some(winner) = winner else { return Ok(None) };
            self.outcome_of(positions[winner], report);
        }
        if let Some(recorded) = self.begin_step(key, report)? {
            let index = serde_json::from_slice(&recorded?).ok().filter(|index| *index < positions.len());
            return index.map(Some).ok_or_else(|| changed_kind(key));
        }
        self.end_step(key, Ok(winner.unwrap_or_default().to_string().into()), report)?;
        Ok(winner)
    }
}

#[cfg(test)]
mod tests {
    use taskraft_proto::worker::{Attached, child, output_entry::Content};

    use super::*;

    struct Run {
        journal: Journal,
        report: Report,
    }

    impl Run {
        /// Each entry is a key, its record, and whether the task was resumed for it.
        fn after<const N: usize>(earlier: [(&str, Kind, bool); N]) -> Self {
            let entries =
                earlier.map(|(key, kind, awaited)| JournalEntry { key: key.to_owned(), kind: Some(kind), awaited });
            let limits =
                Attached { max_result_bytes: 99, max_argument_bytes: 99, max_output_bytes: 999, ..Attached::default() };
            Self { journal: Journal::new(entries.into(), HashSet::new(), (&limits).into()), report: Report::default() }
        }

        fn log(&mut self, text: &str) {
            let entry = OutputEntry { content: Some(Content::Text(text.to_owned())), ..OutputEntry::default() };
            self.journal.log(entry, &mut self.report);
        }

        fn call(&mut self, key: &str) -> u32 {
            self.journal.start_call(key, ChildCall::default(), &mut self.report).unwrap()
        }

        fn lines(&self) -> Vec<&str> {
            let texts = self.report.output.entries.iter().filter_map(|entry| {
                if let Content::Text(text) = entry.content.as_ref()? { Some(text.as_str()) } else { None }
            });
            texts.collect()
        }
    }

    fn ended_at(ended_at_ms: u64) -> Kind {
        Kind::Child(Child { ended_at_ms, outcome: Some(child::Outcome::Result("{}".into())), ..Child::default() })
    }

    #[test]
    fn lines_before_the_wait_that_suspended_a_run_are_not_written_again() {
        let mut run = Run::after([("a", ended_at(1), false), ("b", ended_at(2), true)]);
        run.log("old");
        let [a, b] = [run.call("a"), run.call("b")];
        run.journal.outcome_of(a, &mut run.report);
        run.log("old too");
        run.journal.outcome_of(b, &mut run.report);
        run.log("new");
        assert_eq!(run.lines(), ["new"]);
        assert!(run.report.journal.is_empty());
    }

    #[test]
    fn a_run_that_skips_a_recorded_key_loses_no_line() {
        let mut run = Run::after([("skipped", Kind::Value("1".into()), false)]);
        run.log("held");
        assert!(run.lines().is_empty());
        assert_eq!(run.call("new"), 1);
        assert_eq!(run.lines(), ["held"]);
    }

    #[test]
    fn the_first_is_the_earliest_to_end_and_a_recorded_one_stands() {
        let children = [("a", ended_at(9), true), ("b", ended_at(3), true)];
        let mut run = Run::after(children.clone());
        assert_eq!(run.journal.first("race", &[0, 1], &mut run.report), Ok(Some(1)));
        assert_eq!(run.report.journal[0].kind, Some(Kind::Value("1".into())));

        let [a, b] = children;
        let mut run = Run::after([a, b, ("race", Kind::Value("0".into()), false)]);
        assert_eq!(run.journal.first("race", &[0, 1], &mut run.report), Ok(Some(0)));
    }

    #[test]
    fn a_key_that_changes_its_kind_is_an_error() {
        let mut run = Run::after([("a", ended_at(1), false)]);
        assert_eq!(run.journal.begin_step("a", &mut run.report), Err(changed_kind("a")));
    }
}
