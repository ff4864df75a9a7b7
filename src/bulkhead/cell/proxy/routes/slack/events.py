"""Reads what Slack has sent: who it is from, and whether they may. A button is acted on here, and nowhere else."""

import logging
from collections import deque

from bulkhead.cell.messages.gateway_proxy import Approval
from bulkhead.cell.messages.gateway_proxy_slack import APPROVE, DENY, Pressed, Said
from bulkhead.cell.messages.proxy_identity import FindPerson
from bulkhead.cell.messages.shared import Person
from bulkhead.cell.messages.supervisor_proxy import SlackSettings
from bulkhead.cell.proxy.admin_api import AdminApi
from bulkhead.cell.proxy.routes.slack.signpost import Signpost
from bulkhead.common.errors import BulkheadError
from bulkhead.common.ipc.message import plain, typed
from bulkhead.common.types import ON_BEHALF, Json, Role, check_role

# The others are edits, deletions, bots' messages and notices such as who has joined.
_SPOKEN = (None, "thread_broadcast", "file_share")

log = logging.getLogger(__name__)


class Events:
    def __init__(self, settings: SlackSettings, admin: AdminApi, signpost: Signpost) -> None:
        self._settings, self._admin, self._signpost = settings, admin, signpost
        self._presses: deque[tuple[str, str]] = deque(maxlen=1000)

    async def read(self, envelope: Json) -> Said | Pressed | None:
        event: Said | Pressed | None = None
        try:
            payload = envelope["payload"]
            if envelope["type"] == "events_api":
                event = await self._said(payload)
            elif envelope["type"] == "interactive" and payload["type"] == "block_actions":
                event = await self._pressed(payload)
            return typed(plain(event), type(event)) if event else None
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            log.warning("An event from Slack could not be read (%s), and was left out.", type(error).__name__)
            return None

    async def _said(self, payload: Json) -> Said | None:
        event = payload["event"]
        mention, thread = event["type"] == "app_mention", event.get("thread_ts")
        is_reply = event["type"] == "message" and thread and event["channel"] in self._settings.channels
        if not (mention or is_reply) or event.get("bot_id") or event.get("subtype") not in _SPOKEN:
            return None
        if event["channel"] not in self._settings.channels:
            self._signpost.show(event)
            return None
        # In a channel that is shared with another organisation, the last two are the sender's own workspace.
        teams = {payload["team_id"], *(event[key] for key in ("user_team", "team") if key in event)}
        user, files = event["user"], bool(event.get("files"))
        said = Said(event["channel"], user, event["ts"], thread, event["text"], mention, files, None, None)
        try:
            said.person = await self._person(user, teams, "user")
        except BulkheadError as error:
            said.text, said.refusal = "", str(error)
        return said

    async def _pressed(self, payload: Json) -> Pressed | None:
        user, (action,) = payload["user"], payload["actions"]
        channel, press = payload["channel"]["id"], (user["id"], action["action_ts"])
        if action["action_id"] not in (APPROVE, DENY) or press in self._presses:
            return None
        self._presses.append(press)
        pressed = Pressed(channel, user["id"], payload.get("message", {}).get("thread_ts"), None, None, None)
        try:
            if not self._settings.buttons or channel not in self._settings.channels:
                raise BulkheadError("Approvals cannot be decided here. Use the console.", "forbidden")
            teams = {payload["team"]["id"], user.get("team_id", payload["team"]["id"])}
            person = await self._person(user["id"], teams, "admin")
            pressed.decided = self._decide(action["action_id"] == APPROVE, action["value"], person.name)
            pressed.person = person
        except BulkheadError as error:
            pressed.refusal = str(error)
        return pressed

    async def _person(self, user: str, teams: set[str], role: Role) -> Person:
        name = self._settings.people.get(user)
        if not name or teams != {self._settings.workspace}:
            raise BulkheadError(f"You are not linked to a person. The owner can add {user} to [slack.people].")
        try:
            person = await self._admin.identity.ask(FindPerson(name))
        except BulkheadError as error:
            if error.code != "not_found":
                raise
            raise BulkheadError(f"You are linked to {name}, who has no access to Bulkhead. Ask an admin.") from None
        check_role(person.name, person.role, role)
        return person

    def _decide(self, yes: bool, value: str, person: str) -> Approval:
        (id, _, digest), admin = value.partition(" "), self._admin
        approval = admin.pending(id, person if yes else None)
        if yes and (approval.kind == ON_BEHALF or approval.undoes):
            raise BulkheadError(f"Approval {id} runs as its approver, so it needs the console.", "forbidden")
        admin.audit.write("access", action="slack_button", by=person, about=id)
        decided = admin.approvals.decide(id, digest, "approved" if yes else "denied", person)
        decided.held = bool(admin.holding.holders(id))
        return decided
