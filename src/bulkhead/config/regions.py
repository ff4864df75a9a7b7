"""Where an agent's data may be, and where each of its parts says that it is."""

import re
from typing import Annotated

from pydantic import AfterValidator

from bulkhead.config.base import OneOrMore, mistake


def _region(text: str) -> str:
    """Azure's portal writes eastus2 as East US 2."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,62}", name := "".join(text.lower().split())):
        raise ValueError('must be one region\'s name, such as "eastus2". For several, write a list')
    return name


Region = Annotated[str, AfterValidator(_region)]
Regions = Annotated[tuple[Region, ...], OneOrMore]


def check(home: str | None, others: tuple[str, ...], parts: dict[str, tuple[str, ...]]) -> None:
    if home is None:
        if others:
            raise mistake("region", "is required with `allowed_regions`, and names the agent's own")
        return
    allowed = list(dict.fromkeys([home, *others]))
    for table, regions in parts.items():
        if not regions:
            raise mistake(f"{table}.region", f"is required, since the agent has one. It may be {', '.join(allowed)}")
        if outside := [each for each in regions if each not in allowed]:
            raise mistake(f"{table}.region", f"{outside[0]} is outside the agent's regions: {', '.join(allowed)}")
