"""A scripted stand-in for a hosted model. It speaks each provider's HTTP, and the real clients talk to it."""

import itertools
import json
from dataclasses import dataclass

from tests.rig.server import Server

KEY = "sk-made-up-4d1c-model-canary"
_numbers = itertools.count()


@dataclass
class Use:
    tool: str
    arguments: dict | str
    saying: str | None = None


@dataclass
class Fail:
    status: int
    message: str
    code: str | None = None


def bash(command, saying=None, **more):
    return Use("bash", {"command": command, **more}, saying)


def python(code):
    return Use("python", {"code": code})


class Model(Server):
    """Each step of `script` is an answer, a Use, a Fail, or a function from the latest result to one of them."""

    def __init__(self):
        # Requests without tools are a hook's or a reflection's, and have a script and a record of their own.
        self.script, self.asides, self.asked_aside = [], [], []
        super().__init__()

    def table(self, provider="openai", more=""):
        base = f"{self.url}/v1" if provider == "openai" else self.url
        return f"""
[model]
provider = "{provider}"
name = "scripted"
base_url = "{base}"
credential = {{ env = "MODEL_KEY" }}
{more}
"""

    def play(self, *script, asides=()):
        self.script[:], self.asides[:], self.asked_aside[:] = script, asides, []
        self.received.clear()

    @property
    def results(self):
        """The tool results in the latest request."""
        return _results(self.received[-1].json)

    def answer(self, request, out):
        if request.method == "GET":
            return out.reply({"data": []})
        body = request.json
        if "tools" not in body:
            self.received.remove(request)
            self.asked_aside.append(request.body.decode())
            step = self.asides.pop(0) if self.asides else "{}"
        elif problem := _unanswered(body):
            step = Fail(400, problem)
        else:
            step = self.script.pop(0) if self.script else Fail(400, "the script has run out")
        if callable(step):
            step = step((_results(body) or [""])[-1])
        if isinstance(step, Fail):
            error = {"type": "invalid_request_error", "message": step.message, "code": step.code}
            return out.reply({"type": "error", "error": error}, step.status, {"retry-after-ms": "1"})
        if isinstance(step, bytes):
            return out.reply(step, headers={"Content-Type": "application/json"})
        if not request.path.endswith("/messages"):
            return out.reply(_completion(step))
        if body.get("stream"):
            return out.reply(_streamed(_message(step)), headers={"Content-Type": "text/event-stream"})
        return out.reply(_message(step))


def _results(body):
    found = []
    for message in body["messages"]:
        if message["role"] == "tool":
            found.append(message["content"])
        for block in message["content"] if isinstance(message.get("content"), list) else ():
            if block["type"] == "tool_result":
                content = block["content"]
                found.append(content if isinstance(content, str) else "".join(each["text"] for each in content))
    return found


def _unanswered(body):
    """Both providers refuse a conversation in which a tool call has no result, or a result no call."""
    calls, answers = set(), set()
    for message in body["messages"]:
        calls |= {call["id"] for call in message.get("tool_calls") or ()}
        answers |= {message["tool_call_id"]} if message["role"] == "tool" else set()
        for block in message["content"] if isinstance(message.get("content"), list) else ():
            calls |= {block["id"]} if block["type"] == "tool_use" else set()
            answers |= {block["tool_use_id"]} if block["type"] == "tool_result" else set()
    return f"tool calls and results do not pair up: {calls ^ answers}" if calls != answers else None


def _completion(step):
    message = {"role": "assistant", "content": step}
    if use := isinstance(step, Use):
        arguments = step.arguments if isinstance(step.arguments, str) else json.dumps(step.arguments)
        call = {
            "id": f"call_{next(_numbers)}",
            "type": "function",
            "function": {"name": step.tool, "arguments": arguments},
        }
        message |= {"content": step.saying, "tool_calls": [call]}
    return {
        "id": f"chatcmpl-{next(_numbers)}",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if use else "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


def _message(step):
    content = [{"type": "text", "text": step}]
    if use := isinstance(step, Use):
        content = [{"type": "text", "text": step.saying}] if step.saying else []
        content.append(
            {"type": "tool_use", "id": f"toolu_{next(_numbers)}", "name": step.tool, "input": step.arguments}
        )
    return {
        "id": f"msg_{next(_numbers)}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": content,
        "stop_reason": "tool_use" if use else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 100, "output_tokens": 10},
    }


def _streamed(message):
    events = [{"type": "message_start", "message": message | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}}, {"type": "message_stop"}]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
