"""What a worker offers, and the options of a tool."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import ConfigDict, Field, ValidationError, with_config
from typing_extensions import TypedDict

from . import _json
from ._durations import Duration, to_millis
from ._pipe import Message
from ._run import Run

Handler: TypeAlias = Callable[[Run], Awaitable[str]]
"""Returns the request's whole result, as JSON."""

_Count: TypeAlias = Annotated[int, Field(ge=1, lt=2**32)]
_DURATION_OPTIONS = ("queue_timeout", "run_timeout", "input_timeout", "retention", "stop_grace")
DEFAULT_STOP_GRACE_MS = 1000


@with_config(ConfigDict(extra="forbid"))
class ToolOptions(TypedDict, total=False):
    """docs/workers.md explains these. One that is left out takes the cluster's default."""

    mode: Literal["auto", "task", "direct"]
    retry_safe: bool
    resumable: bool
    max_attempts: _Count
    concurrency: _Count
    queue_timeout: Duration
    run_timeout: Duration
    input_timeout: Duration
    retention: Duration
    stop_grace: Duration
    validate_arguments: bool
    require_tasks: bool
    required_capabilities: Sequence[str]


def encode_options(options: ToolOptions) -> Message:
    """Checks the options, since a wrong one would otherwise stop the whole worker later."""
    try:
        checked: Message = _json.convert(options, ToolOptions)
    except ValidationError as error:
        raise TypeError(f"A tool has a wrong option: {_json.summarize(error)}") from None
    for name in _DURATION_OPTIONS:
        if name in checked:
            # Zero would mean the cluster's default.
            checked[f"{name}_ms"] = max(to_millis(checked.pop(name)), 1)
    return checked


@dataclass(frozen=True)
class Item:
    kind: Literal["tool", "prompt", "resource"]
    name: str
    """A tool's or a prompt's name, a resource's URI, or a template."""
    definition: Mapping[str, Any]
    handlers: Mapping[str, Handler]
    """By the protocol's name for each entry: `main`, `prepare` or `complete`."""
    options: Message = field(default_factory=dict)

    def to_message(self) -> Message:
        message: Message = {"kind": self.kind, "definition": _json.dumps(self.definition, f"The {self.kind}")}
        if self.kind == "tool":
            message["options"] = self.options | {"prepares": "prepare" in self.handlers}
        else:
            message["completes"] = "complete" in self.handlers
        return message


def arguments_of(run: Run) -> dict[str, Any]:
    return _json.loads(run.start["params"]).get("arguments") or {}
