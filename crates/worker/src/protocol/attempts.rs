//! The attempts that the worker holds. They outlive any one stream.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};

use taskraft_proto::worker::{
    Answers, Assignment, AttemptId, Stop, Stopped, Write, WriteAck, listing, worker_message, write::End,
};

use super::attempt::Attempt;
use super::effect::{Effect, Effects};
use super::event::Time;
use super::give_back::Declined;
use super::handler::{EntryPoint, HandlerId, ItemKey, Outcome, Report, Request, Start};
use super::limits::Limits;

/// An attempt is here from its assignment until its last write is acknowledged. The cluster relies on that.
#[derive(Default)]
pub(super) struct Attempts {
    by_handler: HashMap<HandlerId, Attempt>,
    handlers: HashMap<AttemptId, HandlerId>,
    /// When delayed progress becomes due. An entry may outlive its reason, and then it does nothing.
    progress_timers: BTreeSet<(Time, HandlerId)>,
    is_abandoning: bool,
}

impl Attempts {
    pub(super) fn count(&self) -> usize {
        self.handlers.len()
    }

    pub(super) fn ids(&self) -> Vec<AttemptId> {
        self.handlers.keys().cloned().collect()
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.progress_timers.first().map(|(due, _)| *due)
    }

    /// Starts the attempt under the unused id `handler`, unless the worker holds the attempt already.
    pub(super) fn on_assignment(
        &mut self,
        assignment: Assignment,
        handler: HandlerId,
        limits: Limits,
        effects: &mut Effects,
    ) {
        let Some(id) = self.hold(assignment.id, handler) else { return };
        let request = Request {
            task_id: Some(id.task_id.clone()),
            attempt: assignment.attempt,
            call: assignment.call.unwrap_or_default(),
            checkpoint: assignment.checkpoint,
            home: assignment.home,
            limits,
            is_rerun: id.fence > 1,
            has_journals: effects.has_servers,
            ..Request::default()
        };
        effects.push(Effect::Start(Start {
            handler,
            item: ItemKey { kind: listing::Kind::Tool, name: assignment.tool },
            entry_point: EntryPoint::Main,
            request,
            answers: assignment.answers,
            journal: assignment.journal,
            is_stopped: self.is_abandoning,
        }));
        let mut attempt = Attempt::new(id, handler, limits);
        if self.is_abandoning {
            attempt.abandon(effects);
        }
        self.by_handler.insert(handler, attempt);
    }

    /// Gives the attempt back without starting it, unless the worker holds the attempt already. It is held under the
    /// unused id `handler` until the node acknowledges that.
    pub(super) fn decline(
        &mut self,
        id: Option<AttemptId>,
        handler: HandlerId,
        why: Declined,
        now: Time,
        effects: &mut Effects,
    ) {
        let Some(id) = self.hold(id, handler) else { return };
        self.by_handler.insert(handler, Attempt::new(id, handler, Limits::default()));
        self.on_ended(handler, Report::default(), Outcome::GiveBack(why.into()), now, effects);
    }

    /// Returns the id if the attempt is new to the worker.
    fn hold(&mut self, id: Option<AttemptId>, handler: HandlerId) -> Option<AttemptId> {
        let id = id?;
        let Entry::Vacant(vacant) = self.handlers.entry(id.clone()) else { return None };
        vacant.insert(handler);
        Some(id)
    }

    pub(super) fn on_answers(&self, answers: Answers, effects: &mut Effects) {
        if let Some(handler) = self.handler_of(answers.id.as_ref()) {
            effects.push(Effect::Answers { handler, answers: answers.answers });
        }
    }

    pub(super) fn on_stop(&mut self, stop: Stop, effects: &mut Effects) {
        match self.handler_of(stop.id.as_ref()).and_then(|handler| self.by_handler.get_mut(&handler)) {
            Some(attempt) => attempt.on_stop(stop.task_ended, effects),
            // The cluster keeps the slot taken until the worker confirms. If this write is lost, the next node
            // repeats the stop, so the worker need not remember it.
            None => {
                let end = Some(End::Stopped(Stopped {}));
                effects.send(worker_message::Kind::Write(Write { id: stop.id, sequence: 1, end, ..Write::default() }));
            }
        }
    }

    pub(super) fn on_ack(&mut self, ack: &WriteAck, now: Time, effects: &mut Effects) {
        let Some(handler) = self.handler_of(ack.id.as_ref()) else { return };
        let Some(attempt) = self.by_handler.get_mut(&handler) else { return };
        attempt.on_ack(ack, effects);
        if attempt.is_finished() {
            self.handlers.remove(attempt.id());
            self.by_handler.remove(&handler);
            effects.push(Effect::Release(handler));
        } else {
            self.advance(handler, now, effects);
        }
    }

    /// Sends each unacknowledged write again, because the old stream may have lost it.
    pub(super) fn on_attached(&mut self, effects: &mut Effects) {
        for attempt in self.by_handler.values_mut() {
            attempt.on_attached(effects);
        }
    }

    pub(super) fn on_started(&mut self, handler: HandlerId, tool_is_retry_safe: bool) {
        if let Some(attempt) = self.by_handler.get_mut(&handler) {
            attempt.on_started(tool_is_retry_safe);
        }
    }

    pub(super) fn on_report(&mut self, handler: HandlerId, report: Report, now: Time, effects: &mut Effects) {
        let Some(attempt) = self.by_handler.get_mut(&handler) else { return };
        attempt.on_report(report);
        self.advance(handler, now, effects);
    }

    /// The final report travels in the same write as the outcome, which saves the cluster a commit.
    pub(super) fn on_ended(
        &mut self,
        handler: HandlerId,
        report: Report,
        outcome: Outcome,
        now: Time,
        effects: &mut Effects,
    ) {
        let Some(attempt) = self.by_handler.get_mut(&handler) else { return };
        attempt.on_report(report);
        attempt.on_ended(outcome);
        self.advance(handler, now, effects);
    }

    pub(super) fn send_due_progress(&mut self, now: Time, effects: &mut Effects) {
        while let Some(&(due, handler)) = self.progress_timers.first()
            && due <= now
        {
            self.progress_timers.pop_first();
            self.advance(handler, now, effects);
        }
    }

    /// Stops every attempt because the worker is leaving, including any that is assigned later.
    pub(super) fn abandon(&mut self, effects: &mut Effects) {
        self.is_abandoning = true;
        for attempt in self.by_handler.values_mut() {
            attempt.abandon(effects);
        }
    }

    pub(super) fn is_abandoning(&self) -> bool {
        self.is_abandoning
    }

    fn handler_of(&self, id: Option<&AttemptId>) -> Option<HandlerId> {
        self.handlers.get(id?).copied()
    }

    fn advance(&mut self, handler: HandlerId, now: Time, effects: &mut Effects) {
        let Some(attempt) = self.by_handler.get_mut(&handler) else { return };
        if let Some(due) = attempt.advance(now, effects) {
            self.progress_timers.insert((due, handler));
        }
    }
}
