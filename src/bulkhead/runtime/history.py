"""The model's messages: stored as they come, and cut to fit its context when they are sent."""

from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from bulkhead.runtime.thread import Thread
from bulkhead.wire.words import Json

_DROPPED = "[This result was dropped to save room. Run it again if you need it.]"
_NOT_STORED = "[Attached input and findings are not stored.]"


class History:
    def __init__(self, thread: Thread, messages: list[ModelMessage]) -> None:
        self._thread = thread
        self.messages = messages

    @classmethod
    async def load(cls, thread: Thread) -> "History":
        return cls(thread, ModelMessagesTypeAdapter.validate_python(await thread.messages()))

    async def extend(self, messages: list[ModelMessage], stamps: dict[str, str]) -> None:
        if messages:
            await self._thread.put_messages(
                len(self.messages), [(_dump(each), _dump(_bare(each, stamps))) for each in messages]
            )
            self.messages += messages


def _dump(message: ModelMessage) -> Json:
    message = replace(message, instructions=None) if isinstance(message, ModelRequest) else message
    dumped: Json = ModelMessagesTypeAdapter.dump_python([message], mode="json")[0]
    return dumped


def _bare(message: ModelMessage, stamps: dict[str, str]) -> ModelMessage:
    """Without what tools printed. A question's first part is the person's own words, and the rest is such output."""
    if not isinstance(message, ModelRequest):
        return message
    parts: list[ModelRequestPart] = []
    for part in message.parts:
        if isinstance(part, ToolReturnPart) and part.tool_call_id in stamps:
            part = _saying(part, stamps[part.tool_call_id])
        elif isinstance(part, UserPromptPart) and any(isinstance(each, UserPromptPart) for each in parts):
            part = _saying(part, _NOT_STORED)
        parts.append(part)
    return replace(message, parts=parts)


def _saying(part: Any, content: str) -> Any:
    return replace(part, content=content)


def size(message: ModelMessage) -> int:
    return sum(
        40 + len(str(part.args if isinstance(part, ToolCallPart) else getattr(part, "content", "")))
        for part in message.parts
    )


def fit(messages: list[ModelMessage], room: int) -> list[ModelMessage]:
    """Drops the oldest results first, then the oldest turns, and cuts the newest results only if it must."""
    excess = sum(map(size, messages)) - room
    if excess <= 0:
        return messages
    fitted = list(messages)
    for number, message in enumerate(fitted[:-1]):
        if excess > 0:
            fitted[number] = _shortened(message, 0)
            excess -= size(message) - size(fitted[number])
    starts = [n for n, each in enumerate(fitted) if all(isinstance(part, UserPromptPart) for part in each.parts)]
    first = 0
    for start in starts:
        if excess > 0:
            excess -= sum(map(size, fitted[first:start]))
            first = start
    if excess > 0:
        fitted[-1] = _shortened(fitted[-1], max(size(fitted[-1]) - excess, 600) // len(fitted[-1].parts))
    return fitted[first:]


def _shortened(message: ModelMessage, keep: int) -> ModelMessage:
    if not isinstance(message, ModelRequest):
        return message
    parts = list(message.parts)
    for number, part in enumerate(parts):
        output = isinstance(part, ToolReturnPart) or (keep and isinstance(part, UserPromptPart))
        if output and len(text := str(getattr(part, "content", ""))) > keep + len(_DROPPED):
            cut = f"{text[: keep // 2]}\n[… cut to save room …]\n{text[-keep // 2 :]}" if keep else _DROPPED
            parts[number] = _saying(part, cut)
    return replace(message, parts=parts)
