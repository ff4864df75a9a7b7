"""The model's messages, stored as they come."""

from dataclasses import replace
from itertools import chain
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

from bulkhead.cell.runtime.thread import Thread
from bulkhead.common.types import Json

_NOT_STORED = "[Attached input and findings are not stored.]"


class History:
    def __init__(self, thread: Thread, messages: list[ModelMessage]) -> None:
        self._thread = thread
        self.messages = messages
        self.size = sum(map(size, messages))

    @classmethod
    async def load(cls, thread: Thread) -> "History":
        return cls(thread, ModelMessagesTypeAdapter.validate_python(await thread.messages()))

    async def extend(self, messages: list[ModelMessage], stamps: dict[str, str]) -> None:
        await self._put(len(self.messages), messages, stamps)
        self.messages += messages
        self.size += sum(map(size, messages))

    async def rewrite(self, messages: list[ModelMessage], stamps: dict[str, str]) -> None:
        """Replace the history in one write, so that a crash leaves either the old one or the new."""
        await self._put(0, messages, await self._stamps() | stamps, erase=len(self.messages) - len(messages))
        self.messages, self.size = messages, sum(map(size, messages))

    async def _put(self, first: int, messages: list[ModelMessage], stamps: dict[str, str], erase: int = 0) -> None:
        """Store messages from the number `first` on, and erase so many of those that follow them."""
        erased: list[Json] = [{} for _ in range(erase)]
        bare = (_dump(_bare(each, stamps)) for each in messages)
        await self._thread.put_messages(first, [*map(_dump, messages), *erased], chain(bare, erased))

    async def _stamps(self) -> dict[str, str]:
        """Return what is stored for each earlier result. With strict residency that is a stamp, and not the result."""
        stored = ModelMessagesTypeAdapter.validate_python(await self._thread.messages(as_stored=True))
        parts = (part for message in stored for part in message.parts)
        return {part.tool_call_id: str(part.content) for part in parts if isinstance(part, ToolReturnPart)}


def _dump(message: ModelMessage) -> Json:
    message = replace(message, instructions=None) if isinstance(message, ModelRequest) else message
    dumped: Json = ModelMessagesTypeAdapter.dump_python([message], mode="json")[0]
    return dumped


def _bare(message: ModelMessage, stamps: dict[str, str]) -> ModelMessage:
    """Remove what tools printed. A question keeps only its first part, which is the person's own words."""
    if not isinstance(message, ModelRequest):
        return message
    parts: list[ModelRequestPart] = []
    for part in message.parts:
        if isinstance(part, ToolReturnPart) and part.tool_call_id in stamps:
            part = with_content(part, stamps[part.tool_call_id])
        elif isinstance(part, UserPromptPart) and any(isinstance(each, UserPromptPart) for each in parts):
            part = with_content(part, _NOT_STORED)
        parts.append(part)
    return replace(message, parts=parts)


def with_content(part: Any, content: str) -> Any:
    return replace(part, content=content)


def size(message: ModelMessage) -> int:
    return sum(
        40 + len(str(part.args if isinstance(part, ToolCallPart) else getattr(part, "content", "")))
        for part in message.parts
    )
