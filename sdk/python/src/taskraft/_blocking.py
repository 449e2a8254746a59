"""The methods of `Task`, for a plain function. It runs in a thread, and each method blocks that thread."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeVar, overload

from ._durations import Duration
from ._errors import TaskraftError
from ._result import Result
from ._run import Run
from ._steps import Step
from ._task import Child, Task, Timer
from ._task_base import TaskBase

T = TypeVar("T")


def _block_on(run: Run, coroutine: Coroutine[Any, Any, T]) -> T:
    if asyncio._get_running_loop() is run.loop:
        coroutine.close()
        raise TaskraftError("A BlockingTask would block the event loop here. In async code, use taskraft.Task")
    if run.loop.is_closed():
        coroutine.close()
        raise asyncio.CancelledError
    try:
        return asyncio.run_coroutine_threadsafe(coroutine, run.loop).result()
    except concurrent.futures.CancelledError:
        # That one is an `Exception`, which the handler's `except Exception` would catch.
        raise asyncio.CancelledError from None


class BlockingTimer:
    """A durable timer that is running, to pass to `BlockingTask.first`."""

    def __init__(self, timer: Timer) -> None:
        self._started = timer

    def wait(self) -> None:
        _block_on(self._started._run, self._started._wait())


class BlockingChild:
    """A child task that has been started."""

    def __init__(self, child: Child) -> None:
        self._started = child

    def result(self) -> Result:
        return _block_on(self._started._run, self._started._result())


class BlockingTask(TaskBase):
    """The running call, as a plain function sees it. `Task` describes the methods.

    Python cannot interrupt a thread. Once the handler should stop, the methods that wait raise `CancelledError`, and
    long work between them should check `is_cancelled`.
    """

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._task = Task(run)

    @overload
    def step(self, key: str, function: Callable[[], object], type: type[T]) -> T: ...
    @overload
    def step(self, key: str, function: Callable[[], object], type: object = None) -> Any: ...
    def step(self, key: str, function: Callable[[], object], type: Any = None) -> Any:
        """`function` runs in the handler's own thread."""
        step = Step(self._run, key, function, type)
        if _block_on(self._run, step.begin(None)):
            try:
                with step.inside():
                    text = step.encode(function())
            except BaseException as error:  # noqa: BLE001
                _block_on(self._run, step.fail(error))
            _block_on(self._run, step.save(text))
        return step.value

    def sleep(self, key: str, duration: Duration) -> None:
        self.timer(key, duration).wait()

    def timer(self, key: str, duration: Duration) -> BlockingTimer:
        """Starts a timer, and does not wait for it."""
        return BlockingTimer(self._task.sleep(key, duration))

    def call(self, key: str, tool: str, arguments: object = None, *, server: str | None = None) -> BlockingChild:
        return BlockingChild(self._task.call(key, tool, arguments, server=server))

    def first(self, key: str, *started: BlockingTimer | BlockingChild) -> int:
        return _block_on(self._run, self._task.first(key, *(one._started for one in started)))

    @overload
    def ask(
        self, key: str, message: str, type: type[T], *, timeout: Duration | None = None, default: T | None = None
    ) -> T | None: ...
    @overload
    def ask(
        self, key: str, message: str, type: object, *, timeout: Duration | None = None, default: object = None
    ) -> Any: ...
    def ask(self, key: str, message: str, type: Any, *, timeout: Duration | None = None, default: Any = None) -> Any:
        return _block_on(self._run, self._task.ask(key, message, type, timeout=timeout, default=default))

    def request(
        self, key: str, method: str, params: Mapping[str, Any], *, timeout: Duration | None = None
    ) -> dict[str, Any] | None:
        return _block_on(self._run, self._task.request(key, method, params, timeout=timeout))

    def save_checkpoint(self, state: object, *, retry_safe: bool = False) -> None:
        _block_on(self._run, self._task.save_checkpoint(state, retry_safe=retry_safe))
