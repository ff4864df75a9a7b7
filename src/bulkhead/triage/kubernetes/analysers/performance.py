"""Finds saturation and network delay in metrics. Slowness spreads to callers, so the last slow callee is blamed."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from statistics import median

from bulkhead.common.text.figures import some
from bulkhead.triage import shifts
from bulkhead.triage.finding import Ref
from bulkhead.triage.kubernetes.analysers.crashes import crashing
from bulkhead.triage.kubernetes.analysers.probes import kills
from bulkhead.triage.kubernetes.fault import Fault, Kind
from bulkhead.triage.kubernetes.graph import Graph, reachable
from bulkhead.triage.kubernetes.model import Node
from bulkhead.triage.kubernetes.parse import quantity
from bulkhead.triage.kubernetes.snapshot import RECENT, Signal, Snapshot
from bulkhead.triage.shifts import Shift

# Latency counts when it grows by this factor and this many ms. With nothing to compare it to, it must reach the third.
_SLOWER, _SLOWER_MS, _STALLED_MS = 2.5, 30, 1500
# Delay makes TCP retransmit now and then, when a timer fires early. Loss makes it do so all the time.
_RETRANSMITS, _LOSS = 0.5, 2.5
# The most packets that one request is taken to cost, with the calls that it leads to.
_PACKETS_A_REQUEST = 12
_LATENCIES = (Signal.LATENCY, Signal.SLOWEST)
_TIMED_OUT = re.compile(r"timed? ?out|deadline ?exceeded", re.I)

Slow = dict[Ref, tuple[Signal, Shift]]


def analyse(snapshot: Snapshot, graph: Graph) -> Iterator[Fault]:
    slow: Slow = {}
    for (ref, signal), shift in snapshot.shifts.items():
        enough = shift.rise >= (_SLOWER_MS if shift.before else _STALLED_MS) and shift.ratio >= _SLOWER
        if signal in _LATENCIES and enough:
            slow.setdefault(ref, (signal, shift))
    for (ref, signal), series in snapshot.metrics.items():
        if signal in _LATENCIES and ref not in slow and (stall := _stall(series)):
            slow[ref] = signal, stall
    saturated = [found for workload in snapshot.workloads if (found := _saturated(snapshot, graph, workload, slow))]
    yield from saturated
    explained = {each.object for each in saturated if each.confidence > 0.6}
    explained |= reachable(graph.callers, explained)
    slow = {ref: each for ref, each in slow.items() if ref not in explained}
    ends = [ref for ref in slow if not _waits(graph, slow, ref)] or list(slow)[:1]
    troubled = {*slow, *_struggling(snapshot)} - explained
    beneath = troubled | reachable(graph.callees, troubled)
    # A workload whose answers never arrive reports no latency. It shows by sending the same packets again.
    resending = {ref: more for ref in snapshot.workloads if (more := _resending(snapshot, ref))}
    awaited = {ref: more for ref, more in resending.items() if ref in beneath}
    if nodes := list(_nodes(snapshot, graph, slow, ends, beneath, awaited)):
        yield from nodes
    else:
        yield from _senders(snapshot, slow, awaited or (resending if troubled else {}), bool(awaited))
        yield from _delays(snapshot, graph, slow, ends)


def _stall(series: shifts.Series) -> Shift | None:
    """Find recent stalls in a latency that is otherwise short.

    With few requests, or with stalls from the start of the series, there is no usual level for them to shift from.
    """
    stalled = [(when, value) for when, value in series if value > 10 * _STALLED_MS]
    quick = [value for _, value in series if value < _STALLED_MS]
    if len(stalled) < 3 or not quick or series[-1][0] - stalled[-1][0] > RECENT / 3:
        return None
    began, ended = stalled[0][0], stalled[-1][0]
    return Shift(median(quick), median(value for _, value in stalled), began, ended, ended == series[-1][0])


def _waits(graph: Graph, slow: Slow, ref: Ref) -> bool:
    """Return whether a callee has slowed enough to explain this workload's delay, at up to 30 calls a request."""
    behind = reachable(graph.callees, [ref]) - {ref}
    return any(each in slow and 30 * slow[each][1].rise >= slow[ref][1].rise for each in behind)


def _struggling(snapshot: Snapshot) -> Iterator[Ref]:
    """Yield the workloads that fail, stall or log time-outs. With few requests, their latency may show no shift."""
    for (ref, signal), series in snapshot.metrics.items():
        stalls = signal in _LATENCIES and sum(value > 10 * _STALLED_MS for _, value in series) > 2
        if stalls or (signal is Signal.ERRORS and _risen(snapshot, ref, signal, 0.2)):
            yield ref
    for ref, lines in snapshot.complaints.items():
        if sum(bool(_TIMED_OUT.search(line.text)) for line in lines) > 2:
            yield ref


def _risen(snapshot: Snapshot, ref: Ref, signal: Signal, by: float = 0, times: float = 1) -> Shift | None:
    shift = snapshot.shifts.get((ref, signal))
    return shift if shift and shift.rise > by and shift.ratio >= times else None


def _told(ref: Ref, signal: Signal, shift: Shift) -> str:
    return f"{ref}: {signal} {shift} at {_began(shift):%H:%M:%S} UTC"


def _began(shift: Shift) -> datetime:
    return datetime.fromtimestamp(shift.began, UTC)


def _victims(slow: Slow, among: set[Ref]) -> list[str]:
    return [_told(ref, *each) for ref, each in slow.items() if ref in among][:4]


def _starting(snapshot: Snapshot, workload: Ref, shift: Shift) -> bool:
    """Return whether the workload is busy only because it is starting, or is crashing and starting again."""
    return any(
        (pod.created and abs(pod.created.timestamp() - shift.began) < 30)
        or any(crashing(snapshot, s) and not kills(snapshot, pod, c) for c, s in snapshot.containers(pod))
        for pod in snapshot.pods_of(workload)
    )


def _saturated(snapshot: Snapshot, graph: Graph, workload: Ref, slow: Slow) -> Fault | None:
    containers = [each for each in snapshot.workloads[workload].containers if not each.init]
    if memory := _risen(snapshot, workload, Signal.MEMORY):
        limits = [quantity(each.limits.get("memory", "")) for each in containers]
        if memory.ongoing and all(limits) and memory.after > 0.95 * sum(limits):
            cause, evidence = "its memory use has grown to its limit", [_told(workload, Signal.MEMORY, memory)]
            return Fault(workload, cause, evidence, 0.55, kind=Kind.MEMORY_PRESSURE, since=_began(memory))
    cpu = _risen(snapshot, workload, Signal.CPU, 0.04, 1.5)
    throttled = _risen(snapshot, workload, Signal.THROTTLING, 0.1)
    if not (shift := cpu or throttled) or _starting(snapshot, workload, shift):
        return None
    victims = _victims(slow, {workload, *reachable(graph.callers, [workload])})
    limit = sum(quantity(each.limits.get("cpu", "")) for each in containers)
    pinned = bool(cpu and (throttled or (limit and cpu.after >= 0.8 * limit)))
    if not (pinned or (victims and (throttled or shift.rise >= 0.5))):
        return None
    requests = _risen(snapshot, workload, Signal.REQUESTS)
    busier = requests and cpu and requests.before and requests.ratio >= cpu.ratio / 2
    found = ((Signal.CPU, cpu), (Signal.THROTTLING, throttled), (Signal.REQUESTS, requests))
    evidence = [*(_told(workload, signal, each) for signal, each in found if each), *victims]
    # Of several, the one that is held back longest and hardest comes first.
    held = min((throttled.rise if throttled else 0) * (shift.ended - shift.began) / 100, 1)
    confidence = 0.62 + 0.08 * pinned + 0.06 * bool(victims) + 0.1 * held - 0.1 * bool(busier)
    if not cpu:
        cause = "it is short of CPU, and is throttled at its limit"
    elif busier:
        cause = "it is short of CPU: its use has grown with its requests"
    elif (workload, Signal.REQUESTS) in snapshot.metrics:
        cause = "it is short of CPU: its use has grown, though its requests have not grown to match"
    else:
        cause = "it is short of CPU: its use has grown"
    # A burst of requests is throttled for moments even when the average use is far below the limit.
    used = [value for when, value in snapshot.metrics.get((workload, Signal.CPU), ()) if when >= shift.began]
    if throttled and throttled.rise < 0.3 and used and max(used) < limit / 2:
        cause, confidence = "it is throttled at times, though it uses under half of its CPU limit", 0.5
    return Fault(workload, cause, evidence, confidence, kind=Kind.CPU_OVERLOAD, since=_began(shift))


def _nodes(
    snapshot: Snapshot, graph: Graph, slow: Slow, ends: list[Ref], beneath: set[Ref], resending: dict[Ref, Shift]
) -> Iterator[Fault]:
    """A node's network is at fault if TCP retransmits there. One that alone lies on every slow path is a lead."""
    hosts = {ref: {pod.node for pod in snapshot.pods_of(ref)} for ref in beneath}
    paths = [set().union(*(hosts[each] for each in (end, *graph.callees.get(end, ())))) for end in ends]
    shared = set.intersection(*paths) if len(ends) > 2 and not resending else set()
    worst = max((shift.rise for _, shift in slow.values()), default=0)
    for node in snapshot.of(Node):
        affects = tuple(sorted(ref for ref, nodes in hosts.items() if node.ref.name in nodes))
        again = _risen(snapshot, node.ref, Signal.RETRANSMITS, _RETRANSMITS, 3)
        if not (affects and (again or shared == {node.ref.name})):
            continue
        # The kubelet's probes of one slow pod are retransmitted too. A slow node would hold up its other pods as well.
        if again and again.rise < _LOSS and resending and len(resending.keys() & affects) < 2:
            continue
        loses = bool(again and (again.rise >= _LOSS or worst < 300))
        cause = f"its network {'loses packets' if loses else 'is slow'}, which holds up the calls that cross it"
        if not again:
            cause = "it is the only node that all the slow calls cross"
        evidence = [_told(node.ref, Signal.RETRANSMITS, again)] if again else []
        evidence += [f"it runs {some([each.name for each in affects])}", *_victims(slow, set(slow))]
        confidence = 0.72 + 0.07 * min(again.rise / _LOSS / 4, 1) if again else 0.59
        kind, since = Kind.PACKET_LOSS if loses else Kind.NODE_DELAY, _began(again or slow[ends[0]][1])
        yield Fault(node.ref, cause, evidence, confidence, kind=kind, affects=affects, since=since)


def _senders(snapshot: Snapshot, slow: Slow, resending: dict[Ref, Shift], awaited: bool) -> Iterator[Fault]:
    """Report the workload that resends most. It is only a lead if nothing slow is known to call it."""

    def weight(ref: Ref) -> float:
        # Work that no request accounts for also sends packets, but that costs CPU.
        more, working = resending[ref], _risen(snapshot, ref, Signal.CPU, 0.005, 2)
        return more.size * (more.ended - more.began) / (4 if working else 1)

    if resending:
        ref = max(sorted(resending), key=weight)
        seen = "it sends more packets than its requests account for"
        cause = f"its network is slow: {seen}, while its callers wait" if awaited else f"{seen}, while others are slow"
        evidence = [_told(ref, Signal.PACKETS, resending[ref]), *_victims(slow, set(slow))]
        confidence = 0.7 if awaited else 0.55
        yield Fault(ref, cause, evidence, confidence, kind=Kind.POD_DELAY, since=_began(resending[ref]))


def _delays(snapshot: Snapshot, graph: Graph, slow: Slow, ends: list[Ref]) -> Iterator[Fault]:
    """Say where a delay starts, and what was ruled out. Latency alone cannot say why."""
    worst = max((slow[ref][1].rise for ref in ends), default=0)
    for ref in ends:
        signal, shift = slow[ref]
        evidence = [_told(ref, signal, shift), *_victims(slow, reachable(graph.callers, [ref]) - {ref})]
        unmeasured = [
            each.name
            for each in sorted(graph.callees.get(ref, ()))
            if not any(snapshot.metrics.get((each, signal)) for signal in _LATENCIES)
        ]
        if unmeasured:
            cause = "the delay can be traced as far as this workload"
            evidence.append(f"no latency is measured for what it calls: {some(unmeasured)}")
        else:
            cause = (
                "the delay starts at this workload: nothing that it is known to call has slowed enough to explain it"
            )
        if (ref, Signal.CPU) in snapshot.metrics and not _risen(snapshot, ref, Signal.CPU):
            cause += ", and its CPU use has not grown"
        confidence = 0.51 + 0.08 * shift.rise / worst
        # A probe seldom waits for anything that the pod calls, so it is a second witness of where the delay is.
        if late := _late_probes(snapshot, ref):
            cause, confidence = f"{cause}; its probes time out too", confidence + 0.1
            evidence.append(late[-1])
        yield Fault(ref, cause, evidence, confidence, kind=Kind.POD_DELAY, symptom=True, since=_began(shift))


def _late_probes(snapshot: Snapshot, workload: Ref) -> list[str]:
    events = (each for pod in snapshot.pods_of(workload) for each in snapshot.events(pod.ref, "Unhealthy"))
    return [str(each) for each in events if snapshot.age(each.last) < RECENT / 3 and _TIMED_OUT.search(each.message)]


def _resending(snapshot: Snapshot, ref: Ref) -> Shift | None:
    """Find a lasting rise in the packets that a workload sends, beyond those that any further requests would cost."""
    packets, requests = snapshot.metrics.get((ref, Signal.PACKETS)), snapshot.metrics.get((ref, Signal.REQUESTS))
    if not (packets and requests):
        return None
    start, end = packets[0][0], packets[-1][0]
    split = start + (end - start) / 4
    # Bursts of requests raise the median of a quiet workload, so its usual level is taken from the lower half.
    early = sorted(value for when, value in packets if when <= split)
    usual, asked = median(early[: len(early) // 2 + 1]), dict(requests)
    usually_asked = median([value for when, value in requests if when <= split] or [0])
    each = max(_PACKETS_A_REQUEST, usual / usually_asked if usually_asked >= 1 else 0)
    spare = [
        (when, value - each * max(asked.get(when, 0) - usually_asked, 0)) for when, value in packets if when > split
    ]
    more = shifts.shift([(split, usual), *spare], split)
    if not more or more.rise <= 1 or more.ratio < 1.5 or more.ended - more.began < 60 or end - more.ended > RECENT / 3:
        return None
    return None if _starting(snapshot, ref, more) or _in_step(packets, asked, split, more) else more


def _in_step(packets: shifts.Series, asked: dict[float, float], split: float, more: Shift) -> bool:
    """Return whether a request costs no more packets than before, as when both rates climb after a start."""
    costs = [(when, value / asked[when]) for when, value in packets if asked.get(when, 0) >= 1]
    before = [cost for when, cost in costs if when <= split]
    after = [cost for when, cost in costs if more.began <= when <= more.ended]
    return bool(before and after) and median(after) < 1.2 * median(before)
