"""Puts the owner's hooks around every tool."""

from dataclasses import dataclass
from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ToolCallPart

from bulkhead.cell.runtime.tools.tool_context import ToolContext

NOT_STORED = "[What a hook said is not stored.]"


def blocked(objection: str) -> str:
    return f"[A hook blocked this, and it was not run. {objection}]"


def withheld(objection: str) -> str:
    return f"[It was run, and a hook withheld its result. {objection}]"


def with_context(said: str, context: list[str]) -> str:
    return "\n".join([said, *(f"[From a hook: {each}]" for each in context)])


@dataclass
class Hooked(AbstractCapability[ToolContext]):
    async def wrap_tool_execute(
        self, ctx: RunContext[ToolContext], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        tool_context = ctx.deps
        before = await tool_context.hooks.before(call.tool_name, args)
        if before.objection:
            said, context = blocked(before.objection), before.context
        else:
            tool_context.succeeded = True
            result = await handler(args)
            after = await tool_context.hooks.after(call.tool_name, args, result, tool_context.succeeded)
            said = withheld(after.objection) if after.objection else result
            context = before.context + after.context
        # A hook can quote a result.
        if (before.objection or context) and tool_context.turn.config.residency == "strict":
            tool_context.stamps.setdefault(call.tool_call_id, NOT_STORED)
        return with_context(said, context)
