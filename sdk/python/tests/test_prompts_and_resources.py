"""Prompts, resources, templates and their completions."""

from taskraft.testing import serve


async def test_a_prompt_is_listed_filled_and_completed(worker, node, rpc):
    def languages(value: str, arguments: dict[str, str]) -> list[str]:
        return [name + arguments["suffix"] for name in ("python", "perl", "rust") if name.startswith(value)]

    @worker.prompt(complete=languages)
    def review(language: str, lines: int = 10):
        """Reviews code."""
        return [f"Review {lines + 1} lines of {language}", {"role": "assistant", "content": "Gladly"}]

    async with serve(worker, node):
        [listed] = (await rpc("prompts/list"))["prompts"]
        prompt = await rpc("prompts/get", name="review", arguments={"language": "rust", "lines": "2"})
        refused = await rpc("prompts/get", name="review", arguments={"language": "rust", "lines": "few"})
        completed = await rpc(
            "completion/complete",
            ref={"type": "ref/prompt", "name": "review"},
            argument={"name": "language", "value": "p"},
            context={"arguments": {"suffix": "!"}},
        )
    assert listed["arguments"] == [{"name": "language", "required": True}, {"name": "lines", "required": False}]
    assert prompt["messages"] == [
        {"role": "user", "content": {"type": "text", "text": "Review 3 lines of rust"}},
        {"role": "assistant", "content": {"type": "text", "text": "Gladly"}},
    ]
    assert refused["code"] == -32602
    assert completed["completion"]["values"] == ["python!", "perl!"]


async def test_resources_give_text_bytes_and_json(worker, node, rpc):
    @worker.resource("app://logo", mime_type="image/png")
    async def logo() -> bytes:
        return b"\x00\xff"

    @worker.resource("app://motto")
    async def motto() -> str:
        return "Once"

    @worker.resource("app://users/{number}", complete=lambda: range(150))
    async def user(number: int) -> dict[str, int]:
        return {"next": 1 // number + number}

    async with serve(worker, node):
        [template] = (await rpc("resources/templates/list"))["resourceTemplates"]
        read = [await rpc("resources/read", uri=f"app://{path}") for path in ("logo", "motto", "users/7", "users/0")]
        reference = {"type": "ref/resource", "uri": template["uriTemplate"]}
        completed = await rpc("completion/complete", ref=reference, argument={"name": "number", "value": ""})
    assert read[0]["contents"] == [{"uri": "app://logo", "mimeType": "image/png", "blob": "AP8="}]
    assert read[1]["contents"] == [{"uri": "app://motto", "mimeType": "text/plain", "text": "Once"}]
    assert read[2]["contents"] == [{"uri": "app://users/7", "mimeType": "application/json", "text": '{"next":7}'}]
    assert (read[3]["code"], "ZeroDivisionError" in read[3]["message"]) == (-32603, True)
    assert (len(completed["completion"]["values"]), completed["completion"]["hasMore"]) == (100, True)
