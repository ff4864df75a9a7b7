"""The shape of a conversation: what a strict chat template accepts, and what is not yet an answer. Pure."""

import re
from dataclasses import replace

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    TextPart,
    ToolReturnPart,
    UserPromptPart,
)

from bulkhead.cell.runtime.history import with_content

_NO_REPLY = "[I gave no reply to these results.]"
_WITHHELD = "[The provider's content filter refused this, so it is withheld. Look at a smaller part, or another way.]"
# How chat templates spell a tool call, at the start of a line. NAME stands for the tool.
_SPELLINGS = (
    r"""(<[^<>\s]{0,20}(tool|function|python_tag|channel)[^<>\s]{0,20}>|\[TOOL_\w{1,9}\])[\s\S]{0,80}?\bNAME\b""",
    r"""<(function|invoke)[= ].{0,10}\bNAME\b""",
    r"""\[?\s{0,20}\{[^{}]{0,80}\{?\s{0,20}"(name|tool)": ?"NAME",\s{0,20}"(arguments|parameters|args|input)":""",
    r"""\[?(functions\.)?NAME\((\w+=|\{)""",
)


def alternating(messages: list[ModelMessage]) -> list[ModelMessage]:
    """Mistral's and Gemma's templates refuse two user messages in a row, and one that follows a tool's result."""
    shaped: list[ModelMessage] = []
    for message in messages:
        if isinstance(message, ModelResponse):
            if message.tool_calls or (message.text or "").strip():
                shaped.append(message)
            continue
        parts: list[ModelRequestPart] = []
        if shaped and isinstance(earlier := shaped[-1], ModelRequest):
            parts += earlier.parts
            shaped.pop()
        for part in message.parts:
            last = parts[-1] if parts else None
            if isinstance(part, UserPromptPart) and isinstance(last, UserPromptPart):
                parts[-1] = with_content(last, f"{_text(last)}\n\n{_text(part)}")
            elif isinstance(part, UserPromptPart) and isinstance(last, ToolReturnPart):
                shaped += (replace(message, parts=parts), ModelResponse([TextPart(_NO_REPLY)]))
                parts = [part]
            else:
                parts.append(part)
        shaped.append(replace(message, parts=parts))
    return shaped


def _text(part: UserPromptPart) -> str:
    if isinstance(part.content, str):
        return part.content
    return "\n".join(str(getattr(each, "content", each)) for each in part.content)


def writes_a_tool_call(text: str, tools: list[str]) -> bool:
    """Whether a reply spells a tool call as text. That is never run, since the model may only be quoting a log."""
    names = f"({'|'.join(tools)})"
    return any(re.search(rf"(?m)^ *{spelling.replace('NAME', names)}", text) for spelling in _SPELLINGS)


def without_newest_data(messages: list[ModelMessage]) -> list[ModelMessage]:
    """Withhold the results and attachments that came since the model's last reply. A question's own words stay."""
    return _withhold(messages, own_words=False)


def without_newest_question(messages: list[ModelMessage]) -> list[ModelMessage]:
    return _withhold(messages, own_words=True)


def _withhold(messages: list[ModelMessage], *, own_words: bool) -> list[ModelMessage]:
    kept = list(messages)
    for number in reversed(range(len(kept))):
        if not isinstance(message := kept[number], ModelRequest):
            break
        parts: list[ModelRequestPart] = []
        for place, part in enumerate(message.parts):
            refused = isinstance(part, ToolReturnPart) or (isinstance(part, UserPromptPart) and (place or own_words))
            parts.append(with_content(part, _WITHHELD) if refused else part)
        kept[number] = replace(message, parts=parts)
    return kept
