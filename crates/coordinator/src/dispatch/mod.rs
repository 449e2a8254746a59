//! On the leader: which task goes to which worker. This is policy, so it may change between releases.
//!
//! The next slot goes to the tenant that holds the fewest for its weight, and among equals to the one that has
//! been served least. Within a tenant it goes by priority, and then by age. `slots` chooses the worker.

mod slots;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use taskraft_core::{
    Fence, ListingKey, LogTime, QueuePosition, Queues, QuickMap, State, Task, TaskId, TenantId, WorkerId,
};
use taskraft_proto::storage::{Assign, Command, command::Kind};
use taskraft_raft::Planner;

use self::slots::Slots;
use crate::Quotas;
use crate::admission::is_full;

const MAX_ASSIGNMENTS: usize = 1024;
/// Bounds the work for one entry when many tasks at the head of a queue have to be passed over.
const MAX_CONSIDERED: usize = 8192;
/// What one slot counts for at weight 1, so that integers divide finely.
const UNIT: u64 = 1 << 24;

/// An assignment that is proposed and not yet applied, which the state does not show.
struct Promised {
    worker: WorkerId,
    tenant: TenantId,
    tool: ListingKey,
}

pub(crate) struct Dispatcher {
    defaults: Quotas,
    promised: QuickMap<TaskId, Promised>,
    /// How much each waiting tenant has been served, for its weight.
    served: QuickMap<TenantId, u64>,
}

/// How many tasks of each tenant and tool will be running, beyond what the state shows.
#[derive(Default)]
struct Shift {
    tenants: QuickMap<TenantId, i64>,
    tools: QuickMap<ListingKey, i64>,
}

impl Shift {
    fn add(&mut self, tenant: &TenantId, tool: &ListingKey, by: i64) {
        match self.tenants.get_mut(tenant) {
            Some(count) => *count += by,
            None => drop(self.tenants.insert(tenant.clone(), by)),
        }
        match self.tools.get_mut(tool) {
            Some(count) => *count += by,
            None => drop(self.tools.insert(tool.clone(), by)),
        }
    }
}

struct Plan<'a> {
    state: &'a State,
    defaults: Quotas,
    promised: &'a QuickMap<TaskId, Promised>,
    slots: Slots<'a>,
    shift: Shift,
    assignments: Vec<(Assign, TaskId, Promised)>,
}

/// The tasks of one tenant that may run now, by tool.
type Line<'a> = Vec<(&'a ListingKey, std::iter::Peekable<Box<dyn Iterator<Item = &'a QueuePosition> + 'a>>)>;

impl<'a> Plan<'a> {
    fn running(&self, tenant: &TenantId) -> u64 {
        self.state
            .tenancy()
            .usage_of(tenant)
            .running
            .saturating_add_signed(self.shift.tenants.get(tenant).copied().unwrap_or(0))
    }

    fn may_start(&self, tenant: &TenantId, tool: &ListingKey) -> bool {
        let with_tool =
            self.state.running_with(tool).saturating_add_signed(self.shift.tools.get(tool).copied().unwrap_or(0));
        !is_full(self.running(tenant), self.defaults.of(self.state, tenant).max_running)
            && !is_full(with_tool, self.state.concurrency_of(tool))
            && self.slots.has_one_for(tool)
    }

    /// `task` is `None` if it is being created in this entry.
    fn place(&mut self, id: TaskId, task: Option<&'a Task>, tenant: &TenantId, tool: &ListingKey) -> bool {
        let Some(worker) = self.slots.take(tool, task) else { return false };
        self.shift.add(tenant, tool, 1);
        let assign = Assign {
            task_id: id.into(),
            worker: worker.0,
            fence: task.map_or(Fence::default(), |task| task.fence).next().0,
            max_running: self.defaults.of(self.state, tenant).max_running,
            concurrency: self.state.concurrency_of(tool),
        };
        self.assignments.push((assign, id, Promised { worker, tenant: tenant.clone(), tool: tool.clone() }));
        true
    }

    fn line(&self, queues: &'a Queues, now: LogTime) -> Line<'a> {
        let promised = self.promised;
        let ready =
            |queue: &'a std::collections::BTreeSet<QueuePosition>| -> Box<dyn Iterator<Item = &'a QueuePosition> + 'a> {
                Box::new(
                    queue
                        .iter()
                        .take(MAX_CONSIDERED)
                        .filter(move |turn| turn.ready_at <= now && !promised.contains_key(&turn.task)),
                )
            };
        queues.iter().map(|(tool, queue)| (tool, ready(queue).peekable())).collect()
    }

    /// Returns false if it stopped at a bound, with tasks left that could run.
    fn place_queued(&mut self, now: LogTime, served: &mut QuickMap<TenantId, u64>) -> bool {
        let state = self.state;
        // A tenant that starts to wait is owed nothing for the time before.
        served.retain(|tenant, _| state.queues().contains_key(tenant));
        let can_start =
            |(tenant, queues): &(&TenantId, &Queues)| queues.keys().any(|tool| self.may_start(tenant, tool));
        let waiting: Vec<_> = state.queues().iter().filter(can_start).collect();
        let least = waiting.iter().filter_map(|(tenant, _)| served.get(*tenant).copied()).min().unwrap_or(0);
        let mut lines: Vec<_> = waiting.iter().map(|(tenant, queues)| (*tenant, self.line(queues, now))).collect();
        let weight = |plan: &Self, tenant: &TenantId| plan.defaults.of(state, tenant).weight.min(UNIT);
        let rank =
            |plan: &Self, tenant: &TenantId, served: u64| (plan.running(tenant) * UNIT / weight(plan, tenant), served);
        let mut order = BinaryHeap::new();
        for (index, (tenant, _)) in lines.iter().enumerate() {
            order.push(Reverse((
                rank(self, tenant, *served.entry((*tenant).clone()).or_insert(least.saturating_sub(1))),
                index,
            )));
        }
        for _ in 0..MAX_CONSIDERED {
            let Some(Reverse(((_, mut so_far), index))) = order.pop() else { return true };
            if self.assignments.len() >= MAX_ASSIGNMENTS {
                return false;
            }
            let (tenant, line) = &mut lines[index];
            line.retain_mut(|(tool, turns)| self.may_start(tenant, tool) && turns.peek().is_some());
            let first = line
                .iter_mut()
                .filter_map(|(tool, turns)| Some((**turns.peek()?, *tool, turns)))
                .min_by_key(|(turn, ..)| *turn);
            let Some((turn, tool, turns)) = first else { continue };
            turns.next();
            if state.task(turn.task).is_some_and(|task| self.place(turn.task, Some(task), tenant, tool)) {
                so_far += UNIT / weight(self, tenant);
                served.insert((*tenant).clone(), so_far);
            }
            order.push(Reverse((rank(self, tenant, so_far), index)));
        }
        true
    }
}

impl Dispatcher {
    pub(crate) fn new(defaults: Quotas) -> Self {
        Self { defaults, promised: QuickMap::default(), served: QuickMap::default() }
    }
}

impl Planner for Dispatcher {
    type Promise = Vec<TaskId>;

    fn plan(&mut self, state: &State, now: LogTime, commands: &mut Vec<Command>) -> Vec<TaskId> {
        let (mut shift, mut busier) = (Shift::default(), QuickMap::<WorkerId, i64>::default());
        for promised in self.promised.values() {
            shift.add(&promised.tenant, &promised.tool, 1);
            *busier.entry(promised.worker).or_default() += 1;
        }
        // An attempt that ends in this entry frees its slot for an assignment later in the same one.
        for command in commands.iter() {
            if let Some(Kind::Report(report)) = &command.kind
                && let Some(id) =
                    report.write.as_ref().filter(|write| write.end.is_some()).and_then(|write| write.id.as_ref())
                && let Some(task) = TaskId::parse(&id.task_id).and_then(|id| state.task(id))
                && task.worker() == Some(WorkerId(report.worker))
            {
                shift.add(&task.owner.tenant, &task.tool, -1);
                *busier.entry(WorkerId(report.worker)).or_default() -= 1;
            }
        }
        let Some(slots) = Slots::new(state, now, &self.promised, &busier) else { return Vec::new() };
        let mut plan =
            Plan { state, defaults: self.defaults, promised: &self.promised, slots, shift, assignments: Vec::new() };
        if plan.place_queued(now, &mut self.served) {
            // Where a slot is free, the assignment rides in the create's own entry.
            for command in commands.iter() {
                if let Some(Kind::Create(create)) = &command.kind
                    && let Some(id) = TaskId::from_bytes(&create.task_id).filter(|id| state.task(*id).is_none())
                {
                    let tenant = &TenantId::from_name(create.owner.as_ref().map_or("", |owner| &owner.tenant));
                    let tool = ListingKey::tool(tenant, create.own_tool, &create.tool);
                    if plan.may_start(tenant, &tool) {
                        plan.place(id, None, tenant, &tool);
                    }
                }
            }
        }
        let mut promise = Vec::new();
        for (assign, id, promised) in plan.assignments {
            if let std::collections::hash_map::Entry::Vacant(vacant) = self.promised.entry(id) {
                vacant.insert(promised);
                commands.push(Kind::Assign(assign).into());
                promise.push(id);
            }
        }
        promise
    }

    fn settle(&mut self, promise: Vec<TaskId>) {
        promise.iter().for_each(|id| drop(self.promised.remove(id)));
    }
}
