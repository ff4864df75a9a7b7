"""What the analysers that speak HTTP share: JSON through the proxy, and how they end."""

import json
import sys
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from bulkhead.triage.finding import Finding

T = TypeVar("T")
_SECONDS = 30


def fetch(url: str, query: dict[str, str] | None = None, body: object = None) -> Any:
    """Raises OSError with the service's own words."""
    url = quote(url, safe=":/?&=%$@!*'()+,;") + (f"?{urlencode(query, quote_via=quote, safe='$')}" if query else "")
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    try:
        with urllib.request.urlopen(request, timeout=_SECONDS) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        raise OSError(f"{error.code} {' '.join(error.read(400).decode(errors='replace').split())}") from None


def moment(text: str) -> datetime:
    found = datetime.fromisoformat(text)
    return found if found.tzinfo else found.replace(tzinfo=UTC)


def ago(when: datetime) -> str:
    minutes = max(int((datetime.now(UTC) - when).total_seconds() // 60), 0)
    return f"{minutes} min ago" if minutes < 120 else f"{minutes // 60} h ago"


class Looks:
    """Runs look-ups side by side, and keeps what could not be seen, which must never pass for healthy."""

    def __init__(self) -> None:
        self.gaps: list[str] = []
        self._tried = self._seen = 0

    def gather(self, looks: dict[str, Callable[[], list[T]]]) -> list[T]:
        def attempt(name: str) -> list[T]:
            try:
                found = looks[name]()
            except (OSError, ValueError, LookupError, TypeError) as error:
                self.gaps.append(f"{name}: {error if isinstance(error, OSError) else 'the reply has another shape'}")
                return []
            self._seen += 1
            return found

        self._tried += len(looks)
        with ThreadPoolExecutor(6) as pool:
            return [each for found in pool.map(attempt, looks) for each in found]

    def report(self, findings: Iterable[Finding]) -> int:
        """Returns the script's status."""
        for finding in sorted(findings, key=lambda finding: -finding.confidence):
            print(finding.line())
        for gap in self.gaps:
            print(gap, file=sys.stderr)
        return int(self._tried > 0 and not self._seen)
