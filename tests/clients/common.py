"""Shared by the Python drivers: arguments, form answers, exit status."""

import asyncio
import json
import os
import sys

if len(sys.argv) < 3:
    sys.exit("usage: URL TOOL JSON_ARGS [BEARER]")
URL, TOOL = sys.argv[1:3]
ARGS = json.loads(sys.argv[3]) if len(sys.argv) > 3 else {}
TOKEN = sys.argv[4] if len(sys.argv) > 4 else None
HEADERS = {"Authorization": f"Bearer {TOKEN}"} if TOKEN else {}
CANCEL = os.environ.get("CANCEL") == "1"


def wire(model):
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


def fill(params):
    """A plausible value for every field of an elicitation form."""
    by_type = {"boolean": True, "integer": 1, "number": 1, "array": []}
    fields = params.get("requestedSchema", {}).get("properties", {})
    return {k: f["enum"][0] if "enum" in f else by_type.get(f.get("type"), "Alice") for k, f in fields.items()}


def main(drive):
    try:
        result = asyncio.run(drive())
    except Exception as error:  # noqa: BLE001 - any exception fails the check
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        code = getattr(getattr(error, "error", None), "code", None)
        sys.exit(f"FAILED {type(error).__name__} code={code} {error}")
    print(json.dumps(result))
    sys.exit(1 if result.get("isError") or (CANCEL and result.get("status") != "cancelled") else 0)
