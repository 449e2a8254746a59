"""Makes a tool of a function."""

from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import ValidationError

from . import _json
from ._errors import ToolError
from ._function import Function
from ._items import Handler, Item, ToolOptions, arguments_of, encode_options
from ._result import Result
from ._run import Run

_NO_CONTENT = '{"content":[]}'


def make_tool(function: Function, members: Mapping[str, Any], prepare: Function | None, options: ToolOptions) -> Item:
    """`members` are parts of the MCP definition, which replace those that come from the function."""
    output_type = function.returns if _has_output_schema(function.returns) else None
    definition = _json.without_none(
        name=function.name,
        description=function.description,
        inputSchema=function.input_schema(),
        outputSchema=None if output_type is None else _json.schema_of(_json.adapter_for(output_type), "serialization"),
    )
    definition.update(members)
    what = f"The result of {definition['name']}"

    async def call(run: Run) -> str:
        return _encode_result(await function.call(run, _validated_arguments(function, run)), what, output_type)

    handlers: dict[str, Handler] = {"main": call}
    if prepare is not None:
        handlers["prepare"] = _prepare_handler(function, prepare)
    return Item("tool", definition["name"], definition, handlers, encode_options(options))


def _prepare_handler(function: Function, prepare: Function) -> Handler:
    prepare.require_parameters_among(function.parameters)

    async def call(run: Run) -> str:
        await prepare.call_with_some(run, _validated_arguments(function, run))
        return _NO_CONTENT

    return call


def _validated_arguments(function: Function, run: Run) -> dict[str, Any]:
    try:
        return function.validate(arguments_of(run))
    except ValidationError as error:
        raise ToolError(f"Invalid arguments: {_json.summarize(error)}") from None


def _has_output_schema(returns: Any) -> bool:
    choices = get_args(returns) if get_origin(returns) in (Union, UnionType) else (returns,)
    if Result in choices or Any in choices:
        return False
    return any(choice not in (str, NoneType) for choice in choices)


def _encode_result(value: Any, what: str, output_type: Any) -> str:
    if isinstance(value, Result):
        return _json.dumps(value._to_mcp(), what)
    if output_type is None and value is None:
        return _NO_CONTENT
    if output_type is None and isinstance(value, str):
        return f'{{"content":[{{"type":"text","text":{_json.quote(value)}}}]}}'
    # The same JSON is repeated as text, for clients that read only text.
    structured = _json.dumps(value, what, output_type)
    return f'{{"content":[{{"type":"text","text":{_json.quote(structured)}}}],"structuredContent":{structured}}}'
