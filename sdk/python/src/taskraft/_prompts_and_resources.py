"""Makes a prompt or a resource of a function. Their requests are always direct calls."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from . import _json
from ._errors import INVALID_PARAMS, RpcError
from ._function import Function
from ._items import Handler, Item, arguments_of
from ._run import Run

# MCP allows no more in one reply.
_MAX_COMPLETIONS = 100


def make_prompt(function: Function, members: Mapping[str, Any], complete: Function | None) -> Item:
    schema = function.input_schema()
    required = schema.get("required", ())
    arguments = [
        _json.without_none(name=name, description=field.get("description"), required=name in required)
        for name, field in schema["properties"].items()
    ]
    definition = _json.without_none(name=function.name, description=function.description, arguments=arguments)
    definition.update(members)

    async def get(run: Run) -> str:
        value = await _call(function, run, arguments_of(run))
        messages = value if isinstance(value, list | tuple) else [value]
        return _json.dumps({"messages": [_to_message(message) for message in messages]}, "The prompt")

    return Item("prompt", definition["name"], definition, _handlers(get, complete))


def make_resource(function: Function, uri: str, members: Mapping[str, Any], complete: Function | None) -> Item:
    variables = _template_variables(uri)
    missing = [name for name in function.input_schema().get("required", ()) if name not in variables]
    if missing:
        raise TypeError(f"{function.name} needs {missing[0]!r}, which is not a variable of {uri}")
    definition = _json.without_none(name=function.name, description=function.description)
    definition["uriTemplate" if variables else "uri"] = uri
    definition.update(members)

    async def read(run: Run) -> str:
        given = run.start.get("variables") or {}
        value = await _call(function, run, {name: given[name] for name in given if name in function.parameters})
        contents = _to_contents(value) | {"uri": _json.loads(run.start["params"])["uri"]}
        if "mimeType" in definition:
            contents["mimeType"] = definition["mimeType"]
        return _json.dumps({"contents": [contents]}, "The resource")

    return Item("resource", uri, definition, _handlers(read, complete))


def _template_variables(uri: str) -> list[str]:
    """The names in an RFC 6570 template, without their operators and modifiers."""
    expressions = re.findall(r"\{[+#./;?&]?([^}]*)\}", uri)
    return [re.split(r"[*:]", name)[0] for expression in expressions for name in expression.split(",")]


async def _call(function: Function, run: Run, arguments: Mapping[str, Any]) -> Any:
    try:
        validated = function.validate(arguments)
    except ValidationError as error:
        raise RpcError(INVALID_PARAMS, f"Invalid arguments: {_json.summarize(error)}") from None
    return await function.call(run, validated)


def _to_message(message: Any) -> Any:
    if isinstance(message, str):
        message = {"role": "user", "content": message}
    if isinstance(message, Mapping) and isinstance(message.get("content"), str):
        return {**message, "content": {"type": "text", "text": message["content"]}}
    return message


def _to_contents(value: Any) -> dict[str, str]:
    if isinstance(value, str):
        return {"mimeType": "text/plain", "text": value}
    if isinstance(value, bytes):
        return {"mimeType": "application/octet-stream", "blob": base64.b64encode(value).decode()}
    return {"mimeType": "application/json", "text": _json.dumps(value, "The resource")}


def _handlers(main: Handler, complete: Function | None) -> dict[str, Handler]:
    if complete is None:
        return {"main": main}
    complete.require_parameters_among(("argument", "value", "arguments"))

    async def suggest(run: Run) -> str:
        params = _json.loads(run.start["params"])
        offered = {
            "argument": params["argument"]["name"],
            "value": params["argument"]["value"],
            "arguments": (params.get("context") or {}).get("arguments") or {},
        }
        values = [str(value) for value in await complete.call_with_some(run, offered)]
        has_more = len(values) > _MAX_COMPLETIONS
        completion = {"values": values[:_MAX_COMPLETIONS], "total": len(values), "hasMore": has_more}
        return _json.dumps({"completion": completion}, "The completion")

    return {"main": main, "complete": suggest}
