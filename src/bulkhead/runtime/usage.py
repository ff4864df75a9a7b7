"""The model's tokens, added up by thread, by trigger or by person."""

import time
from collections import Counter

from bulkhead.store.documents import Documents
from bulkhead.wire.words import Json

_PAGE = 2000


async def usage(store: Documents, by: str, days: float) -> list[Json]:
    tokens, turns = Counter[str](), Counter[str]()
    since, before = (time.time() - days * 86_400) * 1e6, None
    while page := [each for each in await store.latest("usage", before=before, limit=_PAGE) if each["order"] >= since]:
        for each in page:
            tokens[each[by]] += each["tokens"]
            turns[each[by]] += each["turn"]
        before = page[-1]["order"]
    return [{"name": name, "tokens": count, "turns": turns[name]} for name, count in tokens.most_common()]
