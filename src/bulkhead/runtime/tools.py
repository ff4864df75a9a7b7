"""The model's tools: a few general ones, not one per service."""

from dataclasses import dataclass, field

from pydantic_ai import RunContext, Tool

from bulkhead.config.agent import MAX_CALL_SECONDS
from bulkhead.runtime.turn import Outcome, Turn
from bulkhead.wire.frames import SKILLS_DIR
from bulkhead.wire.text import well_formed
from bulkhead.wire.words import Json


@dataclass
class Bench:
    """What the tools work with during one turn."""

    turn: Turn
    skills: list[Json]
    # Characters of history that the model is given. It shrinks when the model says that they were too many.
    room: int
    # By the model's ID for a tool call: what stands for the result where the result may not be stored.
    stamps: dict[str, str] = field(default_factory=dict)


async def bash(context: RunContext[Bench], command: str, timeout: int | None = None, escalate: bool = False) -> str:
    """Run a bash command in the sandbox.

    Args:
        command: The command line or script.
        timeout: Seconds, if it needs longer than usual.
        escalate: Only to repeat a read that you lacked permission for. A person is asked to send it.
    """
    outcome = await context.deps.turn.call("bash", well_formed(command), timeout=_seconds(timeout), escalate=escalate)
    return await _report(context, outcome)


async def python(context: RunContext[Bench], code: str, timeout: int | None = None) -> str:
    """Run Python code in a fresh process in the sandbox. Print what you want to see.

    Args:
        code: The program.
        timeout: Seconds, if it needs longer than usual.
    """
    code = well_formed(code)
    outcome = await context.deps.turn.call("python", ["python3", "-c", code], shown=code, timeout=_seconds(timeout))
    return await _report(context, outcome)


async def skill(context: RunContext[Bench], name: str) -> str:
    """Read a skill's instructions."""
    for each in context.deps.skills:
        if each["name"] == name:
            return f"{each['instructions'][: context.deps.turn.budget]}\n\n[Its files are in {SKILLS_DIR}/{name}.]"
    return f"There is no such skill. There are: {', '.join(each['name'] for each in context.deps.skills)}."


def offered(skills: list[Json]) -> list[Tool[Bench]]:
    # One at a time: a model that sends a fix and its check together means them in that order.
    tools: list[Tool[Bench]] = [Tool(bash, sequential=True, strict=False), Tool(python, sequential=True, strict=False)]
    return [*tools, Tool(skill, strict=False)] if skills else tools


def _seconds(timeout: int | None) -> int | None:
    return min(timeout, MAX_CALL_SECONDS) if timeout and timeout > 0 else None


async def _report(context: RunContext[Bench], outcome: Outcome) -> str:
    turn, result = context.deps.turn, outcome.result
    if turn.config.residency == "strict":
        context.deps.stamps[context.tool_call_id or ""] = outcome.stamp
    lines = [(await turn.present(outcome.output, f"results/{outcome.call}.txt")).rstrip("\n") or "[no output]"]
    # The command may have swallowed the proxy's answer, so what became of each approval is told here too.
    for approval in outcome.approvals:
        later = " You will be told if it is approved." if approval["state"] == "pending" else ""
        name = f"{approval['approval']} ({approval['kind']})"
        lines.append(f"[Approval {name}: {approval['state']}. {approval['outcome'] or ''}{later}]")
    if result.exit_code:
        lines.append(f"[Exit status {result.exit_code}.{f' {result.problem}' if result.problem else ''}]")
    return "\n".join(lines)
