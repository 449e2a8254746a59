//! One round to the leader and its quorum serves every read that arrived before the round began.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use openraft::ReadPolicy;
use taskraft_proto::peer::ReadIndexRequest;
use tokio::sync::{Notify, watch};

use crate::adapter::convert::log_id_in;
use crate::adapter::types::LogId;
use crate::group::window::Window;
use crate::transport::peers::raft_client;
use crate::{Group, Lane};

/// A round runs this often with no reader too, which is how a node knows that it is in touch.
const IDLE_INTERVAL: Duration = Duration::from_millis(750);
const ROUND_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);
/// With this many readers to a round, rounds that followed each other at once would take a third of the processor.
const CROWD: u64 = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Passed {
    round: u64,
    began: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct ReadBarrier {
    begun: AtomicU64,
    /// Readers that have come since the last round was started.
    arrivals: AtomicU64,
    wanted: Notify,
    passed: watch::Sender<Passed>,
}

impl ReadBarrier {
    /// Returns once this node shows every write that was acknowledged, anywhere, before the call.
    pub(crate) async fn pass(&self) {
        let round = self.begun.load(Ordering::SeqCst) + 1;
        let mut passed = self.passed.subscribe();
        self.arrivals.fetch_add(1, Ordering::Relaxed);
        self.wanted.notify_one();
        let _ = passed.wait_for(|passed| passed.round >= round).await;
    }

    /// How far behind this node may be. `None` until its first round.
    pub(crate) fn staleness(&self) -> Option<Duration> {
        self.passed.borrow().began.map(|began| began.elapsed())
    }
}

pub(crate) async fn run(group: Group) {
    let mut rounds = Window::new(1);
    loop {
        let is_crowded = group.barrier.arrivals.swap(0, Ordering::Relaxed) >= CROWD;
        rounds.allow_at_once(if is_crowded { 0 } else { 1 });
        rounds.push(run_round(&group), 0);
        loop {
            let (has_room, is_idle) = (rounds.has_room(), rounds.is_empty());
            tokio::select! {
                biased;
                _ = rounds.next() => {}
                () = group.barrier.wanted.notified(), if has_room => break,
                () = tokio::time::sleep(IDLE_INTERVAL), if is_idle => break,
            }
        }
    }
}

async fn run_round(group: &Group) {
    let (barrier, leader) = (&group.barrier, group.await_leader().await);
    let (round, began) = (barrier.begun.fetch_add(1, Ordering::SeqCst) + 1, Instant::now());
    let catch_up = async {
        let index = if leader == group.id() {
            read_index_as_leader(group).await?
        } else {
            let mut client = raft_client(group.channel(leader, Lane::Control).ok()?);
            log_id_in(client.read_index(ReadIndexRequest {}).await.ok()?.into_inner())
        };
        group.await_visible(index).await;
        Some(())
    };
    if group.while_leader_is(leader, ROUND_TIMEOUT, catch_up).await.flatten().is_some() {
        // A later round may have overtaken this one.
        barrier.passed.send_modify(|passed| *passed = Passed { round, began: Some(began) }.max(*passed));
    } else {
        group.while_leader_is(leader, PAUSE_AFTER_FAILURE, std::future::pending::<()>()).await;
        barrier.wanted.notify_one();
    }
}

/// Confirms leadership with a quorum. It uses no lease, which would rest on the clocks.
pub(crate) async fn read_index_as_leader(group: &Group) -> Option<LogId> {
    let linearizer = group.raft.get_read_linearizer(ReadPolicy::ReadIndex).await.ok()?;
    Some(*linearizer.read_log_id().log_id())
}
