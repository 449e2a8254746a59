"""A handler blocks its event loop for a minute, which is twice as long as a worker may be silent."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack

import pytest
from cluster import Cluster
from scenario import Scenario
from taskraft import Client


async def start_blocking(scenario: Scenario) -> str:
    async with Client(scenario.cluster.urls, token="") as client:
        return (await client.start("block", {"name": "a", "seconds": 60})).id


@pytest.fixture(scope="module")
def blocked(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[dict[str, tuple[Scenario, str]]]:
    """Starts the task of every SDK that is being tested, so that they all share one minute."""
    sdks = [item.callspec.params["sdk"] for item in request.session.items if "blocked" in item.fixturenames]
    with ExitStack() as stack:
        started = {}
        for sdk in sdks:
            scenario = Scenario(sdk, stack.enter_context(Cluster(tmp_path_factory.mktemp(sdk))))
            started[sdk] = (scenario, asyncio.run(start_blocking(scenario)))
        yield started


async def test_a_blocked_event_loop_loses_no_task(sdk: str, blocked: dict[str, tuple[Scenario, str]]) -> None:
    scenario, task_id = blocked[sdk]
    async with Client(scenario.cluster.urls, token="") as client:
        assert (await client.task(task_id).result()).text == "unblocked"
        assert scenario.marks.of("a") == ["started"]
        assert (await client.call("double", {"n": 2})).text == "4"
