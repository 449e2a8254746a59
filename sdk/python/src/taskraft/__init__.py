"""Durable MCP tools on a Taskraft cluster.

`Worker` offers tools and runs them, and `Client` calls them. `taskraft.fastmcp` and `taskraft.mcp` attach to a server
that you already have, and `taskraft.testing` runs a worker against a throwaway node.
"""

from ._blocking import BlockingChild, BlockingTask, BlockingTimer
from ._client import Client
from ._errors import (
    AuthenticationError,
    BinaryNotFoundError,
    ClusterUnreachableError,
    DuplicateKeyError,
    GiveBack,
    InsideStepError,
    NotJsonError,
    RetryableError,
    RpcError,
    StepFailedError,
    TaskraftError,
    ToolError,
)
from ._handle import OutputEntry, Question, Status, TaskHandle
from ._result import Result
from ._task import Child, Task, Timer
from ._task_base import Caller
from ._worker import Worker

__all__ = [
    "AuthenticationError",
    "BinaryNotFoundError",
    "BlockingChild",
    "BlockingTask",
    "BlockingTimer",
    "Caller",
    "Child",
    "Client",
    "ClusterUnreachableError",
    "DuplicateKeyError",
    "GiveBack",
    "InsideStepError",
    "NotJsonError",
    "OutputEntry",
    "Question",
    "Result",
    "RetryableError",
    "RpcError",
    "Status",
    "StepFailedError",
    "Task",
    "TaskHandle",
    "TaskraftError",
    "Timer",
    "ToolError",
    "Worker",
]
