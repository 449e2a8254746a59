"""A tool's result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar, overload

from . import _json
from ._errors import RpcError, ToolError

T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    """How a call ended. A tool may also return one, for content that is not text.

    A task that failed or was cancelled has `is_error`, its message as `text`, and an `error_code`.
    """

    content: Sequence[Mapping[str, Any]] = ()
    """MCP content blocks, such as `{"type": "image", "data": …, "mimeType": "image/png"}`."""
    structured: Any = None
    is_error: bool = False
    meta: Mapping[str, Any] | None = None
    error_code: int | None = None
    error_data: Any = None
    task_id: str | None = None

    @property
    def text(self) -> str:
        """The text blocks, one on each line."""
        return "\n".join(block["text"] for block in self.content if block.get("type") == "text")

    @overload
    def value(self, type: type[T]) -> T: ...
    @overload
    def value(self, type: object = None) -> Any: ...
    def value(self, type: Any = None) -> Any:
        """The structured content, or else the text, as a `type`. It raises `ToolError` if the call did not succeed."""
        if self.is_error:
            cause = None if self.error_code is None else RpcError(self.error_code, self.text, self.error_data)
            raise ToolError(self.text) from cause
        if self.structured is not None:
            return _json.convert(self.structured, type)
        # A tool with an output schema writes a `None` as this text.
        is_null = self.text == "null" and type not in (None, str)
        return _json.convert(None if is_null else self.text, type)

    @classmethod
    def _completed(cls, result: Mapping[str, Any], task_id: str | None) -> Self:
        content = result.get("content") or ()
        is_error = bool(result.get("isError"))
        return cls(content, result.get("structuredContent"), is_error, result.get("_meta"), task_id=task_id)

    @classmethod
    def _failed(cls, error: Mapping[str, Any], task_id: str | None) -> Self:
        content = [{"type": "text", "text": error["message"]}]
        return cls(content, is_error=True, error_code=error["code"], error_data=error.get("data"), task_id=task_id)

    def _to_mcp(self) -> dict[str, Any]:
        return _json.without_none(
            content=self.content, structuredContent=self.structured, isError=self.is_error or None, _meta=self.meta
        )
