"""Joins the signs from traces, logs, metrics and changes into one ranked finding for each service."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime

from bulkhead.common.text.figures import some
from bulkhead.triage.finding import Finding, Ref
from bulkhead.triage.signals import failures, logs, metrics, statements, steps, timing, visits
from bulkhead.triage.signals.evidence import Evidence, Sign
from bulkhead.triage.signals.onset import CERTAIN, GRACE
from bulkhead.triage.times import stamp

# A lighter sign is not reported, and one must have the second weight to raise a finding's confidence.
_LEAST, _SOLID = 0.15, 0.3
# What is left of the weight of a sign that another one explains.
_EFFECT = 0.15
_RECENT_CHANGE = 1800
_NAME = re.compile(r"[A-Za-z][\w-]*")


class Comparison:
    """The signs in some evidence, heaviest first, and the time that they were compared around."""

    def __init__(self, evidence: Evidence, since: datetime | None = None) -> None:
        self.evidence = evidence
        self.logs = {service: list(statements.read(lines)) for service, lines in evidence.logs.items()}
        self.traffic = visits.assemble(evidence.spans, self.logs)
        self.callers = self.traffic.callers()
        self.since = since.timestamp() if since else self._find_onset()
        self.signs = [] if self.since is None else self._signs(self.since)

    def _find_onset(self) -> float | None:
        sure = (sign for sign in self._signs(None) if sign.strength >= CERTAIN and sign.weight >= _SOLID * 0.8)
        return next((sign.began for sign in sure), None)

    def _signs(self, since: float | None) -> list[Sign]:
        found = [
            *timing.signs(self.traffic, since),
            *failures.signs(self.traffic, since),
            *steps.signs(self.traffic, self.logs, since),
            *logs.signs(self.traffic, self.logs, since),
            *metrics.signs(self.evidence.metrics, since),
        ]
        found = list(self._without_waiters(_first_in_trace(list(self._hearsay(found)))))
        return sorted((sign for sign in found if sign.weight >= _LEAST), key=lambda sign: (-sign.weight, sign.text))

    def _hearsay(self, found: list[Sign]) -> Iterator[Sign]:
        """Weaken a logged error that names another service. It is that service's sign if it has stopped answering."""
        last_seen = {visit.span.service: visit.span.start for visit in self.traffic.visits}
        services = {*last_seen, *self.logs, *(service for service, _ in self.evidence.metrics)}
        for sign in found:
            named = (name for name in _NAME.findall(sign.line) if name in services and name != sign.service)
            other = next(named, None) if sign.kind == "logged-error" and _about_a_call(sign.line) else None
            if other is None:
                yield sign
            elif other in last_seen and last_seen[other] <= sign.began:
                yield replace(sign, service=other, text=f"{sign.text}, and {other} has sent no span since")
            else:
                yield replace(sign, weight=sign.weight * 0.45, states_cause=False)

    def _without_waiters(self, found: list[Sign]) -> Iterator[Sign]:
        """Weaken the symptoms of services that wait for one with a sign of its own, or that spans do not bear out."""
        waiting = {name for sign in found if sign.weight >= _SOLID for name in self.waiting_for(sign.service)}
        traced = {visit.span.service for visit in self.traffic.visits}
        for sign in found:
            untraced_error = sign.kind == "logged-error" and not sign.positions and not sign.states_cause
            if sign.service in waiting and (sign.kind == "symptom" or untraced_error):
                yield replace(sign, weight=sign.weight * _EFFECT)
            elif sign.kind == "symptom" and sign.service in traced:
                yield replace(sign, weight=sign.weight / 2)
            else:
                yield sign

    def waiting_for(self, service: str) -> list[str]:
        """Return the services that call this one, directly or not, nearest first."""
        found = [service]
        for name in found:
            found.extend(sorted(self.callers.get(name, set()).difference(found)))
        return found[1:]


def _about_a_call(line: str) -> bool:
    """Services have names like `orders` and `user`, which many an error holds as plain words."""
    return bool(re.search(r"(?i)://|connect|call|request|rpc|dial|upstream|available|time[d ]*out|\b50\d\b", line))


def _first_in_trace(found: list[Sign]) -> list[Sign]:
    """Weaken a sign as far as a comparable one in another service comes before it in the same traces.

    A wrong answer changes what its caller does next, and a wrong argument what its callee does.
    """
    by_trace = defaultdict(list)
    for sign in found:
        if sign.weight >= _SOLID:
            for trace, position in sign.positions.items():
                by_trace[trace].append((position, sign))

    def follows(sign: Sign, trace: str) -> bool:
        return any(
            position < sign.positions[trace] and other.service != sign.service and other.weight >= 0.7 * sign.weight
            for position, other in by_trace[trace]
        )

    weighed = []
    for sign in found:
        explained = sum(follows(sign, trace) for trace in sign.positions) / max(1, len(sign.positions))
        weighed.append(replace(sign, weight=sign.weight * (1 - (1 - _EFFECT) * explained**2)))
    return weighed


def diagnose(evidence: Evidence, since: datetime | None = None) -> list[Finding]:
    """Return a finding for each service in which trouble may start, likeliest first.

    `since` is about when the trouble began. Without it, the time of the clearest change is used, if there is one.
    """
    compared = Comparison(evidence, since)
    by_service: dict[str, list[Sign]] = defaultdict(list)
    for sign in compared.signs:
        by_service[sign.service].append(sign)
    for service, found in by_service.items():
        found.extend(_changes(evidence, service, found[0].began))
    findings, ceiling = [], 1.0
    for found in sorted(by_service.values(), key=lambda found: -_score(found)):
        # Whoever sorts findings by confidence must get the same order.
        ceiling = min(ceiling, _confidence(found))
        findings.append(_finding(compared, found, round(ceiling, 2)))
        ceiling = max(ceiling - 0.01, 0.01)
    return findings


def _changes(evidence: Evidence, service: str, began: float) -> Iterator[Sign]:
    """A change counts only beside another sign, since most changes do no harm."""
    given = evidence.changes.get(service, ())
    if recent := [each for each in given if -GRACE / 2 <= began - each.when.timestamp() <= _RECENT_CHANGE]:
        when, text = max(recent)
        said = f"{text.rstrip('.')}, at {stamp(when.astimezone(UTC))}"
        yield Sign(service, "change", said, 0.5, when.timestamp(), 0, source="changes")


def _heaviest(found: Iterable[Sign]) -> list[float]:
    """Return the greatest weight from each source, greatest first."""
    weights: dict[str, float] = defaultdict(float)
    for sign in found:
        weights[sign.source] = max(weights[sign.source], sign.weight)
    return sorted(weights.values(), reverse=True)


def _score(found: list[Sign]) -> float:
    score, *others = _heaviest(found)
    for weight in others:
        score += (1 - score) * weight * (0.8 if weight >= _SOLID else 0.3)
    return score


def _confidence(found: list[Sign]) -> float:
    score = _score(found)
    solid = [sign for sign in found if sign.weight >= _SOLID]
    if any(sign.states_cause and sign.weight >= 0.5 for sign in solid):
        return 0.8 + 0.1 * score
    if len({sign.source for sign in solid}) > 1:
        return 0.6 + 0.19 * score
    return 0.59 * score


def _finding(compared: Comparison, found: list[Sign], confidence: float) -> Finding:
    stated = (sign for sign in found if sign.states_cause and confidence >= 0.8)
    main = next(stated, found[0])
    # One sign of each kind comes before a second of any.
    others = [sign for sign in found if sign is not main]
    firsts = list({(sign.kind, sign.source): sign for sign in reversed(others)}.values())
    others = [sign for sign in others if sign in firsts] + [sign for sign in others if sign not in firsts]
    evidence = [f"It began at about {stamp(datetime.fromtimestamp(main.began, UTC))}."]
    evidence += [f"{sign.text}." for sign in others[:5]]
    trace = next((sign.trace for sign in (main, *found) if sign.trace), "")
    if trace:
        evidence.append(f"Example trace: {trace}")
    if line := _example_line(compared, [main, *found], trace):
        evidence.append(f"Example log line: {line}")
    if waiting := compared.waiting_for(main.service):
        evidence.append(f"Services that depend on it: {some(waiting, 8)}.")
    return Finding(Ref("Service", "", main.service), f"{printable(main.text)}.", evidence, confidence)


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def _example_line(compared: Comparison, found: list[Sign], trace: str) -> str:
    if written := next((sign.line for sign in found if sign.line and sign.kind != "stopped"), ""):
        return written[:500]
    lines = [line for line in compared.logs.get(found[0].service, ()) if trace and line.trace == trace]
    return max(lines, key=lambda line: line.error).text[:500] if lines else ""
