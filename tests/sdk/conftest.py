"""Gives each scenario a new cluster, and runs it once for each SDK."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
import taskraft
from cluster import Cluster
from scenario import COMMANDS, Scenario


@pytest.fixture(params=COMMANDS)
def sdk(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture
def node_flags() -> list[str]:
    return []


@pytest.fixture
def scenario(sdk: str, node_flags: list[str], tmp_path: Path) -> Iterator[Scenario]:
    with Cluster(tmp_path, node_flags) as cluster:
        yield Scenario(sdk, cluster)


@pytest.fixture
async def client(scenario: Scenario) -> AsyncIterator[taskraft.Client]:
    async with taskraft.Client(scenario.cluster.urls, token="") as client:
        yield client
