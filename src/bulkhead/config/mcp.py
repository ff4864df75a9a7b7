"""The `[mcp.NAME]` tables: MCP servers that run in the sandbox. A remote one is a connector."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from bulkhead.config.base import OneOrMore, Table


def _words(value: Any) -> Any:
    if isinstance(value, str) and " " in value.strip():
        raise ValueError('must be a list, with the program first: ["my-server", "--stdio"]')
    return [value] if isinstance(value, str) else value


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        advice = "Give the credential to a connector for its service, and list this variable under `placeholders`"
        raise ValueError(f"must be text, since no secret enters the sandbox. {advice}")
    return value


def _variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("must be the name of an environment variable")
    return name


Variable = Annotated[str, AfterValidator(_variable)]


class McpServer(Table):
    command: Annotated[tuple[str, ...], BeforeValidator(_words), Field(min_length=1)]
    description: str = Field("", max_length=500)
    env: dict[Variable, Annotated[str, BeforeValidator(_plain)]] = Field(default_factory=dict)
    placeholders: Annotated[tuple[Variable, ...], OneOrMore] = ()
