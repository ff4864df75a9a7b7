"""Decides what people are told of unattended work, and queues it for each channel."""

import asyncio

from bulkhead.cell.messages.events import Event
from bulkhead.cell.runtime import triage
from bulkhead.cell.runtime.budget import Budget
from bulkhead.cell.runtime.oncall import flapping, notice_text, quiet, timeline
from bulkhead.cell.runtime.oncall.groups import worst_severity
from bulkhead.cell.runtime.oncall.incidents import Incidents
from bulkhead.cell.runtime.oncall.outbox import Outbox
from bulkhead.cell.runtime.oncall.retries import Retries
from bulkhead.cell.runtime.oncall.schedules import Schedules
from bulkhead.cell.runtime.thread import Thread
from bulkhead.cell.runtime.threads import Threads
from bulkhead.cell.runtime.turn import Turn
from bulkhead.common.tasks import Tasks
from bulkhead.common.text.safe import one_line
from bulkhead.common.times import timestamp
from bulkhead.common.types import Json
from bulkhead.config.agent import Agent
from bulkhead.store import outage

# Long enough to see whether an alert is one of a burst, or is about to fire again.
_MOMENT_SECONDS = 1
# How long news waits for a triage that may find its alert a group, or for the end of an investigation.
_PATIENCE_SECONDS = 20


class Notifier:
    def __init__(
        self,
        config: Agent,
        threads: Threads,
        incidents: Incidents,
        retries: Retries,
        budget: Budget,
        outboxes: list[Outbox],
    ) -> None:
        self._threads, self._incidents, self._retries = threads, incidents, retries
        self._config, self._outboxes, self._tasks = config, outboxes, Tasks()
        if outboxes:
            threads.listeners.append(self._of_turn)
            incidents.listeners.append(self._of_incident)
            budget.listeners.append(self._of_budget)

    async def tell_of_cut_off_runs(self, schedules: Schedules) -> None:
        """A scheduled run that the cell's stop cut off is not resumed, so no listener ever hears of its end."""
        for name, state in schedules.states.items():
            id = state["thread"]
            if id and state.get("told") != id and (await self._threads.summary(id) or {}).get("interrupted"):
                await self._tasks.start(self._ended(await self._threads.thread(id), "schedule", resolved=False))
                state["told"] = id
                await schedules.save(name)

    def _of_budget(self, sentence: str) -> None:
        self._post(self._news("budget", "Out of tokens", [sentence], "", {}))

    def _of_incident(self, incident: Json, what: str) -> None:
        if incident.get("parent"):  # Its leader's messages cover it.
            self._withdraw("opened", incident["id"])
        elif what == "triaged":
            self._release("opened", incident["id"])
        elif what == "flapping":
            self._post(self._incident_news("opened", "Flapping", incident) | {"flapping": True})
        elif what in ("opened", "reopened") and _is_new_trouble(incident):
            self._opened(incident, what.capitalize())
        elif what == "reopened":
            self._withdraw("resolved", incident["id"])
        elif what == "split" and _was_split_off(incident):
            self._opened(incident, "Reopened" if timeline.latest(incident, "reopened") else "Opened")
        elif what == "group resolved":
            self._resolved(incident)
        if incident["status"] == "open" and incident["severity"] == "critical":
            self._escalated(self._incidents.leader(incident))

    def _escalated(self, leader: Json) -> None:
        """Say once that a group has become critical, unless its opening is about to say so."""
        if leader.get("was_critical", leader["severity"] == "critical") or leader.get("held"):
            return
        self._incidents.changed(leader)["was_critical"] = True
        if {"opened", "reopened"}.isdisjoint(leader["untold"]):
            news = self._incident_news("opened", "Escalated", leader) | {"escalated": True}
            for outbox in self._outboxes:
                if not outbox.is_unwritten("opened", leader["id"]):
                    outbox.post(news, _MOMENT_SECONDS)

    def _opened(self, incident: Json, word: str) -> None:
        news = self._incident_news("opened", word, incident)
        for outbox in self._outboxes:
            if not outbox.waits("opened", incident["id"]):  # Otherwise nobody has heard of the first time yet.
                outbox.post(news, _PATIENCE_SECONDS if incident["plan"] else _MOMENT_SECONDS)

    def _resolved(self, leader: Json) -> None:
        self._release("opened", leader["id"])
        was_investigated = not leader.get("held") and "severity" in leader.get("flaps", {})
        if was_investigated or not leader.get("flapping"):
            is_running = any(thread in self._threads.running for thread in leader["threads"][-1:])
            news = self._incident_news("resolved", "Resolved", leader)
            self._post(news, _PATIENCE_SECONDS if is_running else _MOMENT_SECONDS)

    def _of_turn(self, turn: Turn, event: Event) -> None:
        """Notify of an approval or of a turn's end, unless a person began the turn and so is watching already."""
        summary = turn.thread.summary
        if turn.question.trigger == "person" or summary.get("discarded"):
            return
        about = _about(summary)
        if event["type"] == "end":
            self._release("opened", about["incident"])
            merge = self._incidents.merging.get(summary["id"]) if event["status"] == "cancelled" else None
            self._tasks.start(
                self._ended(turn.thread, turn.question.trigger, resolved=bool(turn.resolved), merge=merge)
            )
        elif event["type"] == "approval" and event["state"] == "pending" and (event["held"] or event.get("undoes")):
            # The rest is added from the ledger, between these two lines, when the notification is sent.
            id = event["approval"]
            severity = self._severity(self._incidents.at_hand(about["incident"] or ""))
            lines = [f"For{f' ({severity})' if severity else ''}: {summary['title']}", f"bulkhead approvals show {id}"]
            about |= {"approval": id, "severity": severity}
            self._release("opened", about["incident"])
            self._post(self._news("approval", f"Needs approval: {event['summary']}", lines, f"approvals/{id}", about))

    async def _ended(
        self, thread: Thread, trigger: str, *, resolved: bool, merge: tuple[str, str] | None = None
    ) -> None:
        outage.patient.set(True)
        summary, status, about = thread.summary, thread.summary["status"], _about(thread.summary)
        if not (made := await self._threads.report(thread, trigger)):
            return
        if about["schedule"] and quiet.has_nothing_to_report(await thread.events(), made["done"]):
            return
        incident = await self._incidents.find(about["incident"]) if about["incident"] else None
        before = [f"{'Cause: ' if about['incident'] else ''}{made['cause']}"] if made["cause"] else []
        if triage.rests_on_untied(summary, made):
            before.append(triage.UNTIED)
        after = ["The incident was resolved during the investigation."] if resolved else []
        if merge:
            status = "merged"
            before.insert(0, f"It was stopped because {merge[0]} is merging it into incident {merge[1]}.")
        elif about["incident"] or status != "done" or made["model_error"] or not before:
            after += made["thin"]
        if incident and not merge:
            after += notice_text.next_step(made["next_steps"])
        if incident and await self._retries.awaits_model(incident):
            after.append("It will be investigated again when the model answers.")
        page = f"incidents/{about['incident']}" if about["incident"] else f"threads/{summary['id']}"
        # The writes are put between these when the notification is sent.
        before, after = ([one_line(line, 400) for line in lines] for lines in (before, after))
        about["parts"] = {"before": before, "check": made["check"]["result"], "after": after}
        about |= {"severity": self._severity(incident), "failed": status not in ("done", "merged")}
        self._post(self._news("ended", f"Ended ({status}): {summary['title']}", [], page, about))
        if incident and any(outbox.waits("resolved", incident["id"]) for outbox in self._outboxes):
            await asyncio.sleep(_MOMENT_SECONDS)
            self._release("resolved", incident["id"])

    def _severity(self, incident: Json | None) -> str | None:
        return worst_severity([incident, *self._incidents.firing(incident)]) if incident else None

    def _incident_news(self, event: str, word: str, incident: Json) -> Json:
        """Its text is written when it is sent, from the state that the incident has then."""
        about = {"incident": incident["id"], "severity": self._severity(incident)}
        title = notice_text.title(word, about["severity"], incident["title"])
        return self._news(event, title, [], f"incidents/{incident['id']}", about)

    def _news(self, event: str, title: str, lines: list[str], page: str, about: Json) -> Json:
        news = {"event": event, "agent": self._config.name, "time": timestamp(), "title": one_line(title, 300)}
        news |= {"text": notice_text.joined(lines), "url": f"{self._config.url}/{page}"}
        return dict.fromkeys(("incident", "schedule", "thread", "approval")) | about | news

    def _post(self, news: Json, hold_seconds: float = 0) -> None:
        for outbox in self._outboxes:
            outbox.post(news, hold_seconds)

    def _release(self, event: str, incident: str | None) -> None:
        for outbox in self._outboxes:
            outbox.release(event, incident or "")

    def _withdraw(self, event: str, incident: str) -> None:
        for outbox in self._outboxes:
            outbox.withdraw(event, incident)


def _is_new_trouble(incident: Json) -> bool:
    """A flapping alert is news only if it is worse or has outlived a fix. Nor is one whose group never ended."""
    if incident.get("flapping") and ("severity" not in incident["flaps"] or flapping.is_damped(incident)):
        return False
    resolved = timeline.latest(incident, "resolved").get("time", "")
    return bool(incident["status"] != "open" or resolved <= incident.get("since", resolved))


def _about(summary: Json) -> Json:
    return {"incident": summary.get("incident"), "schedule": summary.get("schedule"), "thread": summary["id"]}


def _was_split_off(incident: Json) -> bool:
    """The leader that an incident leaves has a `split` in its timeline too."""
    return ", from i-" in (timeline.latest(incident, "split").get("by") or "")
