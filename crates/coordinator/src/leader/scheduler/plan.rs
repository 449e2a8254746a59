//! The assignments for one log entry.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::Peekable;

use taskraft_core::{FastMap, Fence, ListingKey, LogTime, QueuePosition, Queues, State, Task, TaskId, TenantId};
use taskraft_proto::storage::{Assign, Command, command::Kind};

use super::pending::{PendingAssignment, PendingAssignments, RunningDelta};
use super::slots::Slots;
use crate::admission::{Quotas, is_full};

const MAX_ASSIGNMENTS: usize = 1024;
/// Bounds the work for one entry, when many tasks at the head of a queue have to be passed over.
const MAX_CONSIDERED: usize = 8192;
/// What one slot counts for at weight 1. It is large, so that dividing it by a weight loses little.
const SLOT_COST: u64 = 1 << 24;

pub(super) struct Placement {
    pub(super) task: TaskId,
    pub(super) command: Assign,
    pub(super) pending: PendingAssignment,
}

/// A tenant's claim to the next slot. The lowest wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// The cost of the slots that it holds.
    holding: u64,
    /// The cost of the slots that it has been given while it waited.
    served: u64,
    /// Its position in the list of backlogs.
    backlog: usize,
}

/// The tasks of one tenant and tool that may run now, in their order.
struct ReadyTasks<'a> {
    tool: &'a ListingKey,
    positions: Peekable<Box<dyn Iterator<Item = &'a QueuePosition> + 'a>>,
}

struct Backlog<'a> {
    tenant: &'a TenantId,
    by_tool: Vec<ReadyTasks<'a>>,
}

pub(super) struct Plan<'a> {
    state: &'a State,
    now: LogTime,
    default_quotas: Quotas,
    pending: &'a PendingAssignments,
    slots: Slots<'a>,
    delta: RunningDelta,
    placements: Vec<Placement>,
}

impl<'a> Plan<'a> {
    /// `None` if no slot is free.
    pub(super) fn new(
        state: &'a State,
        now: LogTime,
        default_quotas: Quotas,
        pending: &'a PendingAssignments,
        commands: &[Command],
    ) -> Option<Self> {
        let delta = RunningDelta::new(state, pending, commands);
        let slots = Slots::new(state, now, pending, &delta)?;
        Some(Self { state, now, default_quotas, pending, slots, delta, placements: Vec::new() })
    }

    pub(super) fn into_placements(self) -> Vec<Placement> {
        self.placements
    }

    /// Returns false if the entry is full while tasks are left that could run.
    pub(super) fn place_queued(&mut self, served: &mut FastMap<TenantId, u64>) -> bool {
        let state = self.state;
        let mut backlogs = self.backlogs();
        // A tenant that starts to wait is owed nothing for the time before. It only goes just ahead of the others.
        served.retain(|tenant, _| state.queues().contains_key(tenant));
        let least_served = backlogs.iter().filter_map(|backlog| served.get(backlog.tenant)).min().copied().unwrap_or(0);
        let mut ranks = BinaryHeap::new();
        for (backlog, Backlog { tenant, .. }) in backlogs.iter().enumerate() {
            let served = *served.entry((*tenant).clone()).or_insert(least_served.saturating_sub(1));
            ranks.push(Reverse(Rank { holding: self.cost(tenant, self.running(tenant)), served, backlog }));
        }

        for _ in 0..MAX_CONSIDERED {
            let Some(Reverse(mut rank)) = ranks.pop() else { break };
            if self.placements.len() >= MAX_ASSIGNMENTS {
                return false;
            }
            let backlog = &mut backlogs[rank.backlog];
            let tenant = backlog.tenant;
            let Some((id, tool)) = self.take_next(backlog) else { continue };
            if let Some(task) = state.task(id)
                && self.place(id, Some(task), tenant, tool)
            {
                rank.served += self.cost(tenant, 1);
                served.insert(tenant.clone(), rank.served);
            }
            ranks.push(Reverse(Rank { holding: self.cost(tenant, self.running(tenant)), ..rank }));
        }
        true
    }

    /// Places the tasks that `commands` create.
    pub(super) fn place_new(&mut self, commands: &[Command]) {
        for command in commands {
            let Some(Kind::Create(create)) = &command.kind else { continue };
            let Some(id) = TaskId::from_bytes(&create.task_id) else { continue };
            if self.state.task(id).is_some() {
                continue;
            }
            let tenant = create.owner.as_ref().map_or(TenantId::ANONYMOUS, |owner| TenantId::from_name(&owner.tenant));
            let tool = ListingKey::tool(&tenant, create.own_tool, &create.tool);
            if self.may_start(&tenant, &tool) {
                self.place(id, None, &tenant, &tool);
            }
        }
    }

    /// The backlog of each tenant that could start a task.
    fn backlogs(&self) -> Vec<Backlog<'a>> {
        let tenants = self.state.queues().iter();
        let able = tenants.filter(|(tenant, queues)| queues.keys().any(|tool| self.may_start(tenant, tool)));
        able.map(|(tenant, queues)| Backlog { tenant, by_tool: self.ready_tasks(queues) }).collect()
    }

    fn ready_tasks(&self, queues: &'a Queues) -> Vec<ReadyTasks<'a>> {
        let Self { now, pending, .. } = *self;
        let is_ready =
            move |position: &&QueuePosition| position.ready_at <= now && !pending.contains_key(&position.task);
        let by_tool = queues.iter().map(|(tool, queue)| {
            let positions: Box<dyn Iterator<Item = _>> = Box::new(queue.iter().take(MAX_CONSIDERED).filter(is_ready));
            ReadyTasks { tool, positions: positions.peekable() }
        });
        by_tool.collect()
    }

    /// Takes the tenant's first task among the tools that may start another.
    fn take_next(&self, backlog: &mut Backlog<'a>) -> Option<(TaskId, &'a ListingKey)> {
        let tenant = backlog.tenant;
        backlog.by_tool.retain_mut(|ready| self.may_start(tenant, ready.tool) && ready.positions.peek().is_some());
        let heads = backlog.by_tool.iter_mut().filter_map(|ready| Some((**ready.positions.peek()?, ready)));
        let (position, ready) = heads.min_by_key(|(position, _)| *position)?;
        ready.positions.next();
        Some((position.task, ready.tool))
    }

    fn quotas(&self, tenant: &TenantId) -> Quotas {
        self.default_quotas.of(self.state, tenant)
    }

    fn cost(&self, tenant: &TenantId, slots: u64) -> u64 {
        slots * SLOT_COST / self.quotas(tenant).weight.min(SLOT_COST)
    }

    fn running(&self, tenant: &TenantId) -> u64 {
        self.state.tenancy().usage_of(tenant).running.saturating_add_signed(self.delta.of_tenant(tenant))
    }

    fn may_start(&self, tenant: &TenantId, tool: &ListingKey) -> bool {
        let running_with_tool = self.state.running_count(tool).saturating_add_signed(self.delta.of_tool(tool));
        !is_full(self.running(tenant), self.quotas(tenant).max_running)
            && !is_full(running_with_tool, self.state.concurrency_of(tool))
            && self.slots.has_one_for(tool)
    }

    /// Returns whether a worker was found. `task` is `None` if this entry creates it.
    fn place(&mut self, id: TaskId, task: Option<&'a Task>, tenant: &TenantId, tool: &ListingKey) -> bool {
        let Some(worker) = self.slots.take(tool, task) else { return false };
        self.delta.add(worker, tenant, tool, 1);
        let command = Assign {
            task_id: id.into(),
            worker: worker.0,
            fence: task.map_or(Fence::default(), |task| task.fence).next().0,
            max_running: self.quotas(tenant).max_running,
            concurrency: self.state.concurrency_of(tool),
        };
        let pending = PendingAssignment { worker, tenant: tenant.clone(), tool: tool.clone() };
        self.placements.push(Placement { task: id, command, pending });
        true
    }
}
