"""One-activity workflows, 64 at a time. Prints how many end a second. Usage: temporal_peer.py ADDRESS"""

import asyncio
import sys
import time
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@activity.defn
async def noop() -> str:
    return "ok"


@workflow.defn
class One:
    @workflow.run
    async def run(self) -> str:
        return await workflow.execute_activity(noop, start_to_close_timeout=timedelta(seconds=30))


async def main() -> None:
    client = await Client.connect(sys.argv[1])
    done, start = 0, time.monotonic()

    async def loop() -> None:
        nonlocal done
        while time.monotonic() < start + 10:
            await client.execute_workflow(One.run, id=uuid.uuid4().hex, task_queue="q")
            done += 1

    async with Worker(
        client, task_queue="q", workflows=[One], activities=[noop], workflow_runner=UnsandboxedWorkflowRunner()
    ):
        await asyncio.gather(*(loop() for _ in range(64)))
    print(done / (time.monotonic() - start))


asyncio.run(main())
