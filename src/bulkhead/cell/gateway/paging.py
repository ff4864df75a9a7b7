"""The parameters with which a client reads a list a page at a time."""

from typing import Annotated

from fastapi import Query

LARGEST_POSITION = 2**62

Limit = Annotated[int, Query(ge=1, le=1000)]
Position = Annotated[int | None, Query(ge=0, le=LARGEST_POSITION)]
