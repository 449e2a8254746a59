"""Turns a user's values into JSON and back, without losing digits."""

import json
from functools import lru_cache
from typing import Any, Literal, Self

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from ._errors import NotJsonError


class _ExactFloat(float):
    """A float that remembers how it was written. Pydantic makes a `Decimal` from `str(value)`, and so gets it all."""

    __slots__ = ("_text",)
    _text: str

    @classmethod
    def parse(cls, text: str) -> float | Self:
        number = float(text)
        if repr(number) == text:
            return number
        whole, _, fraction = text.partition(".")
        if abs(number) >= 2**53 and set(fraction) == {"0"}:
            # As a float, a number such as 9007199254740993.0 would reach an `int` rounded.
            return int(whole)
        exact = cls(number)
        exact._text = text
        return exact

    def __str__(self) -> str:
        return self._text


class _UntitledSchema(GenerateJsonSchema):
    """Leaves out the titles that only repeat a field's name."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


_decoder = json.JSONDecoder(parse_float=_ExactFloat.parse)
_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_cached_adapter = lru_cache(maxsize=1024)(TypeAdapter[Any])


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    try:
        hash(annotation)
    except TypeError:
        return TypeAdapter(annotation)
    return _cached_adapter(annotation)


def schema_of(adapter: TypeAdapter[Any], mode: Literal["validation", "serialization"]) -> dict[str, Any]:
    return adapter.json_schema(mode=mode, schema_generator=_UntitledSchema)


def loads(text: str) -> Any:
    return _decoder.decode(text)


def convert(value: Any, annotation: Any) -> Any:
    """Makes parsed JSON into the type `annotation`, unless that is `None`."""
    if annotation is None:
        return value
    # A strict type would refuse its own JSON form, such as a string for a date.
    return adapter_for(annotation).validate_python(value, strict=False, by_alias=True, by_name=True)


def dumps(value: Any, what: str, annotation: Any = None) -> str:
    """Writes `value` as JSON, after checking it against `annotation`. `what` names the value in an error."""
    try:
        if annotation is None:
            plain = to_jsonable_python(value, by_alias=True)
        else:
            plain = adapter_for(annotation).dump_python(convert(value, annotation), mode="json", by_alias=True)
        text = _encoder.encode(plain)
        if not text.isascii():
            # This refuses a lone surrogate, which UTF-8 cannot hold.
            text.encode()
    except ValidationError as error:
        raise NotJsonError(f"{what} does not have its declared type: {summarize(error)}") from error
    except (TypeError, ValueError, RecursionError) as error:
        raise NotJsonError(f"{what} is not JSON: {error}") from error
    return text


def quote(text: str) -> str:
    return _encoder.encode(text)


def summarize(error: ValidationError) -> str:
    """One line that names each wrong field, and repeats none of the values."""
    problems = []
    for problem in error.errors(include_url=False, include_input=False):
        place = ".".join(str(part) for part in problem["loc"])
        problems.append(f"{place}: {problem['msg']}" if place else problem["msg"])
    return "; ".join(problems)


def without_none(**members: Any) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None}
