"""Runs examples/research.py."""

import sys
from pathlib import Path

from cluster import Cluster
from scenario import HERE
from taskraft import Client


async def test_the_python_example_publishes_after_its_worker_is_killed(tmp_path: Path) -> None:
    command = [sys.executable, HERE / "../../examples/research.py"]
    with Cluster(tmp_path) as cluster:
        worker = cluster.start_worker(command, {"REPORTS_DIR": str(tmp_path)})
        async with Client(cluster.urls, token="") as client:
            declined = await client.call("research", {"topic": "paxos"}, answers={"approval": False})
            assert declined.structured["published_at"] is None

            task = await client.start("research", {"topic": "raft", "embargo_seconds": 0.2})
            assert [question.message for question in await task.questions()] == ["Publish the report on raft?"]
            worker.kill()
            cluster.start_worker(command, {"REPORTS_DIR": str(tmp_path)})
            await task.answer("approval", True)
            report = (await task.result()).structured
            assert [entry.text async for entry in task.output()] == ["3 sources for you", "Published"]
    [published] = tmp_path.glob("*.md")
    assert report["published_at"] == str(published)
    assert "- [Raft Design](https://library.example/raft-design)" in published.read_text()
