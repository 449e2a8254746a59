"""Processes are killed or drained in the middle of tasks. No saved step runs twice, and no unsafe tool does."""

import os
import signal

import pytest
from processes import eventually
from scenario import PIPED_SDKS, Scenario
from taskraft import Client, TaskHandle

WORKER_LOST = 7005
UNDISTURBED = ["in1", "after1", "in2", "after2", "in3", "after3"]
# The tasks that each scenario holds, by name: within the second step or after it, in a safe tool or an unsafe one.
HELD = {
    "safe-within": ("stages", "in2"),
    "safe-between": ("stages", "after2"),
    "unsafe-within": ("stages_once", "in2"),
    "unsafe-between": ("stages_once", "after2"),
}
# A killed Rust worker has no child to report its end, so the cluster has to wait for these.
impatient = pytest.mark.parametrize("node_flags", [["--worker-move-after=3s", "--worker-lost-after=6s"]], ids=[""])


async def start_held_tasks(scenario: Scenario, client: Client) -> dict[str, TaskHandle]:
    tasks = {}
    for name, (tool, place) in HELD.items():
        scenario.marks.hold(name, place)
        tasks[name] = await client.start(tool, {"name": name})
        scenario.marks.wait_for(name, place)
    return tasks


def release_all(scenario: Scenario) -> None:
    for name, (_, place) in HELD.items():
        scenario.marks.release(name, place)


async def check_only_safe_tasks_resume(scenario: Scenario, tasks: dict[str, TaskHandle]) -> None:
    marks = scenario.marks
    # The holds stay until the next attempts have reached them, so an old handler that was not stopped would show.
    marks.wait_for("safe-within", "in2", times=2)
    marks.wait_for("safe-between", "after2", times=2)
    release_all(scenario)
    assert (await tasks["safe-within"].result()).text == "sum 6"
    assert (await tasks["safe-between"].result()).text == "sum 6"
    assert (await tasks["unsafe-within"].result()).error_code == WORKER_LOST
    assert (await tasks["unsafe-between"].result()).error_code == WORKER_LOST
    # Code between steps runs again, and so does the one step that was cut off before it was saved.
    assert marks.of("safe-within") == ["in1", "after1", "in2", "after1", "in2", "after2", "in3", "after3"]
    assert marks.of("safe-between") == ["in1", "after1", "in2", "after2", "after1", "after2", "in3", "after3"]
    assert marks.of("unsafe-within") == ["in1", "after1", "in2"]
    assert marks.of("unsafe-between") == ["in1", "after1", "in2", "after2"]


async def check_all_finish_undisturbed(scenario: Scenario, tasks: dict[str, TaskHandle]) -> None:
    release_all(scenario)
    for name, task in tasks.items():
        assert (await task.result()).text == "sum 6"
        assert scenario.marks.of(name) == UNDISTURBED


def wait_for_drain_to_begin(scenario: Scenario) -> None:
    eventually("a drain", lambda: any(one["state"] == "draining" for one in scenario.cluster.workers().values()))


@impatient
async def test_kill_9_of_the_handlers_process(scenario: Scenario, client: Client) -> None:
    tasks = await start_held_tasks(scenario, client)
    scenario.worker.kill()
    scenario.start_worker()
    await check_only_safe_tasks_resume(scenario, tasks)


@impatient
@pytest.mark.parametrize("sdk", PIPED_SDKS)
async def test_kill_9_of_the_child(scenario: Scenario, client: Client) -> None:
    tasks = await start_held_tasks(scenario, client)
    [child] = scenario.worker.children()
    child.kill()
    await check_only_safe_tasks_resume(scenario, tasks)
    [successor] = scenario.worker.children()
    assert successor.pid != child.pid


async def test_running_tasks_outlive_the_leader(scenario: Scenario, client: Client) -> None:
    tasks = await start_held_tasks(scenario, client)
    scenario.cluster.leader().process.kill()
    await check_all_finish_undisturbed(scenario, tasks)
    assert (await client.call("double", {"n": 4})).text == "8"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
async def test_a_drain_finishes_running_tasks_and_takes_no_more(
    scenario: Scenario, client: Client, stop: signal.Signals
) -> None:
    tasks = await start_held_tasks(scenario, client)
    scenario.worker.children()
    # The whole process group gets the signal, as it does from a terminal or from systemd.
    os.killpg(scenario.worker.popen.pid, stop)
    wait_for_drain_to_begin(scenario)
    late = await client.start("stages_once", {"name": "late"})
    await check_all_finish_undisturbed(scenario, tasks)
    assert scenario.worker.wait() == 0
    assert scenario.marks.of("late") == []
    scenario.start_worker()
    assert (await late.result()).text == "sum 6"


async def test_a_second_signal_abandons_running_tasks(scenario: Scenario, client: Client) -> None:
    tasks = await start_held_tasks(scenario, client)
    scenario.worker.signal(signal.SIGTERM)
    wait_for_drain_to_begin(scenario)
    scenario.worker.signal(signal.SIGTERM)
    assert scenario.worker.wait() == 0
    scenario.start_worker()
    await check_only_safe_tasks_resume(scenario, tasks)
