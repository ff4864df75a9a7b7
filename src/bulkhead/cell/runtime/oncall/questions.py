"""The question that begins each kind of turn for an incident."""

from dataclasses import replace

from bulkhead.cell.runtime.change_text import fate
from bulkhead.cell.runtime.oncall import briefing
from bulkhead.cell.runtime.question import Question
from bulkhead.cell.runtime.thread import Thread
from bulkhead.cell.runtime.threads import Threads
from bulkhead.cell.runtime.writes import any_sent, of_thread
from bulkhead.common.ids import new_id
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import Json, lowest

_INVESTIGATE = "An alert is firing. Find its cause, fix that if you may, and check that the fix worked."
_RESUME = "The cell stopped during this investigation. Look at how things are now, and finish it."
_NO_MORE_WRITES = "A change was sent before that, or may have been, so you are read-only now. Check what came of it."
_AGAIN = "The alert is still firing, and is being investigated again. Look at how things are now."
_CHECK = "Alerts have joined an investigation. Triage is checking that they have no other cause."
_MOST_LISTED = 20


def first(threads: Threads, leader: Json, alerts: list[Json]) -> tuple[Thread, Question]:
    """`alerts` are the open incidents of the leader's group."""
    question = replace(_question(leader, alerts, _INVESTIGATE), mode=leader["work"]["mode"])
    return _thread(threads, leader["next_thread"], leader, alerts, {"incident": leader["id"]}), question


def check_of(threads: Threads, leader: str, members: list[Json]) -> tuple[Thread, Question]:
    question = replace(_question(members[0], members), text=_CHECK, mode="read-only")
    return _thread(threads, new_id("t"), members[0], members, {"incident": leader, "discarded": True}), question


async def resumed(threads: Threads, thread: Thread, leader: Json, alerts: list[Json]) -> Question:
    wrote = any_sent(of_thread(await thread.events(), await threads.writes(thread.id)))
    question = _question(leader, alerts, _RESUME, _NO_MORE_WRITES if wrote else "")
    return replace(question, mode="read-only" if wrote else None, resumes=True)


async def again(threads: Threads, thread: Thread, leader: Json, alerts: list[Json]) -> Question:
    writes, mode = await threads.writes(thread.id), thread.summary["mode"]
    if any_sent(writes):  # A second change on top of the first needs a person, whatever the mode.
        mode = lowest(mode or "review", "review")
    question = _question(leader, alerts, _AGAIN, _earlier(writes))
    return replace(question, mode=mode, resumes=True, rechecks=bool(leader.get("rechecking")))


def _question(leader: Json, alerts: list[Json], *texts: str) -> Question:
    text = "\n\n".join(filter(None, [*texts, briefing.instructions(alerts)])).strip()
    alert = {key: alerts[0][key] for key in ("source", "title", "severity", "labels", "details", "opened", "count")}
    # Each investigation gets the plan's connectors, even if a person has given the thread others in between.
    connectors = leader.get("work", {}).get("connectors")
    return Question(text, f"alert:{leader['source']}", trigger="alert", alert=alert, connectors=connectors)


def _thread(threads: Threads, id: str, leader: Json, alerts: list[Json], about: Json) -> Thread:
    values = (value for name, value in alerts[0]["labels"].items() if name.lower() != "severity")
    subject = one_line(" ".join(dict.fromkeys([alerts[0]["title"], *values])), 600)
    chosen = [each["work"]["skills"] for each in alerts if each.get("work")]
    skills = None if None in chosen or not chosen else list(dict.fromkeys(name for each in chosen for name in each))
    about |= {"trigger": "alert", "subject": subject, "skills": skills}
    return threads.new(id, leader["title"], f"alert:{leader['source']}", about)


def _earlier(writes: list[Json]) -> str:
    """What became of the changes that the thread has asked for, from the ledger."""
    lines = [f"- {one_line(each['summary'])}: {each['state']}. {fate(each)}" for each in writes]
    if len(lines) > _MOST_LISTED:
        lines = [f"({len(lines) - _MOST_LISTED} earlier ones are left out.)", *lines[-_MOST_LISTED:]]
    return "\n".join(["These changes were asked for before:", *lines]) if lines else ""
