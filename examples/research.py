"""A durable tool that fans out, asks for approval, sleeps and publishes (pip install ./sdk/python).

taskraft dev &
python examples/research.py &
taskraft call research '{"topic": "raft", "embargo_seconds": 10}'

Kill this process at any point and start it again: the task goes on, and no saved step runs twice.
"""

import asyncio
import os
import tempfile
from pathlib import Path

import taskraft
from pydantic import BaseModel

REPORTS = Path(os.environ.get("REPORTS_DIR", tempfile.gettempdir()))

worker = taskraft.Worker(slots=8)


class Source(BaseModel):
    title: str
    url: str


class Report(BaseModel):
    topic: str
    sources: list[Source]
    published_at: Path | None = None


def make_plan(topic: str) -> list[str]:
    """Stands in for a model, which might give another plan each time. That is why it runs in a step."""
    return [f"{topic} {angle}" for angle in ("history", "design", "criticism")]


def publish(report: Report, name: str) -> Path:
    """A step that is cut off runs again, so this writes to the same file each time."""
    path = REPORTS / f"{name}.md"
    lines = [f"# {report.topic}", *(f"- [{source.title}]({source.url})" for source in report.sources)]
    path.write_text("\n".join(lines) + "\n")
    return path


@worker.tool(retry_safe=True)
async def search(query: str) -> Source:
    """Finds the best source for a query."""
    await asyncio.sleep(0.1)
    return Source(title=query.title(), url=f"https://library.example/{query.replace(' ', '-')}")


@worker.tool(retry_safe=True)
async def research(task: taskraft.Task, topic: str, embargo_seconds: float = 3600) -> Report:
    """Researches a topic. If you approve the report, it is published after an embargo."""
    plan = await task.step("plan", lambda: make_plan(topic), list[str])
    found = await asyncio.gather(*(task.call(f"search {query}", "search", {"query": query}) for query in plan))
    # A search that failed is a value like the others, so the report goes on without it.
    report = Report(topic=topic, sources=[result.value(Source) for result in found if not result.is_error])
    task.log(f"{len(report.sources)} sources for {task.caller.subject or 'you'}")

    if await task.ask("approval", f"Publish the report on {topic}?", bool, timeout=86400, default=False):
        await task.sleep("embargo", embargo_seconds)
        report.published_at = await task.step("publish", lambda: publish(report, f"report-{task.id}"), Path)
        task.log("Published")
    return report


if __name__ == "__main__":
    worker.run()
