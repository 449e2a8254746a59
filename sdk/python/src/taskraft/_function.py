"""A user's function as a handler: its parameters become a schema, and it is called with checked arguments."""

import inspect
import typing
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from inspect import Parameter
from typing import Any

from pydantic import TypeAdapter

from . import _json
from ._blocking import BlockingTask
from ._run import Run
from ._task import Task
from ._threads import run_in_thread


def _underlying(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that has the type hints and the docstring of a partial or of a callable object."""
    while isinstance(function, partial):
        function = function.func
    return function if inspect.isroutine(function) else type(function).__call__


class Function:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"A handler must be a function, and {function!r} is not. Give a name as name=…")
        underlying = _underlying(function)
        self.name: str = underlying.__name__
        self.description = inspect.getdoc(underlying)
        if inspect.isgeneratorfunction(underlying) or inspect.isasyncgenfunction(underlying):
            raise TypeError(f"{self.name} is a generator. Use task.log or task.progress to report along the way")
        self._function = function
        # A plain decorator around an `async` function still returns a coroutine.
        self._is_async = any(inspect.iscoroutinefunction(one) for one in (underlying, inspect.unwrap(underlying)))
        hints = typing.get_type_hints(underlying, include_extras=True)
        self.returns: Any = hints.get("return", Any)
        self.parameters: dict[str, Parameter] = {}
        self._task_parameter: str | None = None
        for parameter in inspect.signature(function).parameters.values():
            self._add_parameter(parameter.replace(annotation=hints.get(parameter.name, Any)))

    def _add_parameter(self, parameter: Parameter) -> None:
        if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
            raise TypeError(f"The parameter {parameter.name!r} of {self.name} cannot be given by name")
        if parameter.annotation is BlockingTask and self._is_async:
            raise TypeError(f"{self.name} is async, so its parameter {parameter.name!r} must be a taskraft.Task")
        if parameter.annotation in (Task, BlockingTask):
            self._task_parameter = parameter.name
        elif parameter.kind is Parameter.VAR_KEYWORD:
            self.parameters[parameter.name] = parameter
        else:
            self.parameters[parameter.name] = parameter.replace(kind=Parameter.KEYWORD_ONLY)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        """Pydantic checks a call's arguments, so it gets a function with the same parameters that returns them."""

        def collect(**arguments: Any) -> dict[str, Any]:
            return arguments

        collect.__signature__ = inspect.Signature(list(self.parameters.values()))  # type: ignore[attr-defined]
        collect.__annotations__ = {name: parameter.annotation for name, parameter in self.parameters.items()}
        return TypeAdapter(typing.cast(Any, collect))

    def input_schema(self) -> dict[str, Any]:
        return _json.schema_of(self._adapter, "validation")

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        validated: dict[str, Any] = self._adapter.validate_python(arguments)
        return validated

    def require_parameters_among(self, names: Mapping[str, Any] | tuple[str, ...]) -> None:
        if unknown := [name for name in self.parameters if name not in names]:
            raise TypeError(f"{self.name} has the parameter {unknown[0]!r}, and can only have: {', '.join(names)}")

    async def call_with_some(self, run: Run, offered: Mapping[str, Any]) -> Any:
        """Calls the function with those of the offered arguments that it has a parameter for."""
        return await self.call(run, {name: value for name, value in offered.items() if name in self.parameters})

    async def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        if self._task_parameter is not None:
            arguments[self._task_parameter] = Task(run) if self._is_async else BlockingTask(run)
        if self._is_async:
            return await self._function(**arguments)
        return await run_in_thread(partial(self._function, **arguments), outlasts_cancel=True)
