"""What a report, a timeline and a post-mortem say, from made-up records."""

import asyncio
import random
import re
import time
from datetime import datetime

import pytest
from markdown_it import MarkdownIt

from bulkhead.cell.messages.gateway_runtime.reports import Report
from bulkhead.cell.messages.runtime_proxy import Write, WriteStep
from bulkhead.cell.runtime import answer, report, writes
from bulkhead.cell.runtime.oncall import clock_jumps
from bulkhead.cell.runtime.oncall.account import account
from bulkhead.cell.runtime.oncall.incident_record import IncidentRecord, ThreadRecord
from bulkhead.cell.runtime.oncall.post_mortem import PostMortem
from bulkhead.cell.runtime.prose import paragraphs
from bulkhead.cell.runtime.time_text import duration
from bulkhead.common.ipc.message import plain
from bulkhead.common.times import timestamp
from bulkhead.store.sqlcipher import SqlcipherDocuments

TEN = datetime.fromisoformat("2026-03-01T10:00:00Z").timestamp()
LOOK, FIX, CHECK, TRIAGE = (f"c-00000000000{letter}" for letter in "abcd")
POOL = f"## Cause\nThe pool is stuck.\n## Evidence\n- It logs `stuck` [{LOOK}]"


def at(minute):
    return timestamp(TEN + 60 * minute)


def call(id, minute=1, tool="bash", exit_code=0, ended=None):
    begun = {"type": "call", "call": id, "tool": tool, "command": f"run {tool}", "time": at(minute)}
    return [begun, {"type": "result", "call": id, "exit_code": exit_code, "time": at(ended or minute)}]


def triage(*findings, minute=1):
    """Each finding is its object, its cause, its confidence and perhaps more fields."""
    shared = {"type": "finding", "call": TRIAGE, "time": at(minute)}
    found = [dict(zip(("object", "cause", "confidence"), e, strict=False), **shared, **dict(*e[3:])) for e in findings]
    return [*call(TRIAGE, minute, "triage"), *found]


def turn(said=None, *events, by="alert", began=0, ended=9, **end):
    """With `ended=None` it is still running."""
    question = {"type": "question", "trigger": by, "person": "ann" if by == "person" else "alert:x", "time": at(began)}
    last = [] if ended is None else [{"type": "end", "status": "done", "answer": said, "time": at(ended)} | end]
    return [question, *events, *last]


def change(id="a-1", state="done", asked=2, decided=5, sent=6, **more):
    was_sent = state in ("done", "failed", "unknown")
    step = WriteStep(
        1, "restart", state if was_sent else "skipped", None, None, at(sent) if was_sent else None, None, [], True
    )
    by = None if state in ("pending", "expired", "cancelled") else "bob"
    fields = plain(
        Write(id, at(asked), FIX, "POST", "/restart", "restart orders", state, by, None, [step], "plan", **more)
    )
    return fields | {"decided": at(decided) if by else None, "ended": None if state == "pending" else at(sent)}


def incident(*notes, id="i-1", **more):
    """Each note is its minute, what happened, and perhaps by whom."""
    timeline = [
        {"time": at(minute), "what": what, "by": next(iter(by), None)} for minute, what, *by in notes or [(0, "opened")]
    ]
    about = {"title": "Checkouts fail", "severity": "critical", "source": "alertmanager", "labels": {}, "details": ""}
    status = "resolved" if timeline[-1]["what"] == "resolved" else "open"
    known = {"id": id, "order": 1, "count": 1, "opened": timeline[0]["time"], "investigation": "done"}
    return about | known | {"timeline": timeline, "status": status} | more


def told(record, *threads, **more):
    """Each thread is its events and its writes."""
    records = [ThreadRecord(f"t-{n}", events, writes.described(done)) for n, (events, done) in enumerate(threads)]
    made = account(IncidentRecord(record, records, **more))
    if made["report"]:
        Report.model_validate(made["report"])
    return record | made


def report_of(*turns, ledger=()):
    return told(incident(), ([event for each in turns for event in each], list(ledger)))["report"]


def texts(items):
    return [each["text"] for each in items]


def kinds(made):
    return [each["kind"] for each in made["chronology"]]


def fixed(said=POOL, shift=0):
    """A turn that looks, asks at minute 2, sends at 6, checks at 7 and ends at 9. The clock jumps after minute 2."""
    events = [*call(LOOK), *call(FIX, 2, "change", ended=6 + shift), *call(CHECK, 7 + shift, "check")]
    return turn(said, *events, ended=9 + shift), [change(decided=5 + shift, sent=6 + shift)]


@pytest.mark.parametrize(
    "style",
    [
        "## {}\n",
        "# {}\n\n",
        "###### {} ##\n",
        "##{}\n",
        "## 2. {}\n",
        "## \N{LEFT-POINTING MAGNIFYING GLASS} **{}:**\n",
        "## {}: ",
        "### {} \N{EM DASH} ",
        "**{}**\n",
        "**{}:** ",
        "**{}**: ",
        "__{}__\r\n",
        "- **{}:** ",
        "1. **{}**: ",
        "{}\n-----\n",
        "{}\n===\n",
        "{}: ",
        "{}:\n",
    ],
)
def test_any_style_of_heading_is_understood(style):
    parts = {"Impact": "No order.", "Root Cause": "The pool.", "Ruled out": "DNS.", "Follow-up": "Raise the limit."}
    made = report_of(turn("First words.\n\n" + "\n\n".join(style.format(name) + text for name, text in parts.items())))
    assert (made["impact"], made["cause"]) == ("No order.", "The pool.")
    assert [texts(made[name]) for name in ("ruled_out", "next_steps", "sections")] == [
        ["DNS."],
        ["Raise the limit."],
        ["First words."],
    ]


def test_what_only_looks_like_a_heading_stays_where_it_is():
    evidence = "- **Impact:** 5xx\nCheck: the pods\n### In the log\n```sh\n# Cause\n- no bullet\n```"
    found = answer.sections(f"## Evidence\n{evidence}\n## Cause (not confirmed)\nThe pool.")
    assert [(each.part, each.text) for each in found] == [
        ("evidence", evidence),
        ("cause", "(not confirmed)\nThe pool."),
    ]
    assert len(answer.items(evidence)) == 1


def test_no_word_of_any_answer_is_missing_from_the_post_mortem():
    headings = ["Impact", "Cause", "Evidence", "Ruled out", "Check", "Next steps", "Risks {}", "Not explained {}"]
    styles, bodies = ["## {}\n", "### {}\n", "**{}:** ", "{}\n---\n"], ["{}.", "- {}\n- {}", "```\n{}\n```", "{}\n\n{}"]
    for seed in range(300):
        chance, words = random.Random(seed), []

        def filled(form, words=words):
            words.extend(new := [f"w{len(words) + n}x" for n in range(form.count("{}"))])
            return form.format(*new)

        def an_answer(chance=chance):
            chosen = chance.choices(headings, k=chance.randrange(5))
            parts = [
                chance.choice(styles).format(filled(each)) + "\n" + filled(chance.choice(bodies)) for each in chosen
            ]
            return "\n\n".join([filled(chance.choice(["", *bodies])), *parts])

        threads = [
            ([*turn(an_answer()), *turn(an_answer(), by=chance.choice(["alert", "person"]), began=9)], []) for _ in "ab"
        ]
        page = PostMortem(told(incident(), *threads)).markdown()
        assert not [word for word in words if word not in page], seed


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ("## Cause\nDNS is down.", "DNS is down."),
        ("I was wrong. The real cause is DNS. Sorry.", "The real cause is DNS."),
        ("My earlier diagnosis was wrong. It is actually DNS.", "It is actually DNS."),
        ("The root cause is DNS.", "The root cause is DNS."),
        ("I was wrong about the pool.", ""),
        ("The pool isn't the cause.", ""),
        ("## Ruled out\n- The stuck pool: it has free connections", ""),
        ("## Cause\nUnknown.", "Unknown."),
    ],
)
def test_a_cause_that_a_follow_up_retracts_is_only_what_was_thought_earlier(said, cause):
    made = report_of(turn(f"{POOL}\n## Next steps\nRestart it.", *call(LOOK)), turn(said, by="person", began=9))
    assert (made["cause"], made["evidence"], made["next_steps"], made["evidence_is_thin"]) == (cause, [], [], True)
    ((earlier, evidence),) = [(each["cause"], texts(each["evidence"])) for each in made["earlier_causes"]]
    assert (earlier, evidence) == ("The pool is stuck.", ["It logs `stuck`"])


@pytest.mark.parametrize(
    "said",
    [
        "It runs on node 3.",
        "No, DNS is not the cause.",
        "I was wrong about the time: it began at nine.",
        "The cause is still the same.",
        "## Cause\nUnchanged.",
        "## Cause\nThe pool is stuck",
        "## Ruled out\n- DNS: the pool resolves its host",
    ],
)
def test_a_follow_up_that_retracts_nothing_leaves_the_cause_and_its_evidence(said):
    made = report_of(turn(POOL, *call(LOOK)), turn(said, by="person", began=9))
    assert made["cause"].startswith("The pool is stuck")
    assert (made["earlier_causes"], texts(made["evidence"]), made["thin"]) == ([], ["It logs `stuck`"], [])


def test_evidence_holds_only_the_findings_that_support_the_cause():
    found = triage(
        ("Deployment shop/orders", "Its container is killed for lack of memory", 0.9, {"advice": ["Raise the limit."]}),
        ("Deployment shop/orders", "Its image has no tag", 0.7, {"advice": ["Pin the tag."]}),
        ("Deployment shop/search", "Its container is killed for lack of memory", 0.7),
    )
    for end in ({"said": "## Cause\norders runs out of memory and is killed."}, {"unaided": True}):
        made = report_of(turn(end.pop("said", "x"), *found, **end))
        assert texts(made["evidence"]) == ["Deployment shop/orders: Its container is killed for lack of memory"]
        assert (len(made["other_findings"]), texts(made["next_steps"]), made["thin"]) == (2, ["Raise the limit."], [])
    made = report_of(turn("## Cause\nThe certificate has expired.", *found))
    assert (made["evidence"], len(made["other_findings"]), made["evidence_is_thin"]) == ([], 3, True)


def test_a_finding_that_is_not_about_the_alert_is_never_its_cause():
    made = report_of(turn("x", *triage(("db", "locked", 0.9, {"unrelated": True})), unaided=True))
    assert (made["cause"], made["evidence"], texts(made["other_findings"])) == ("", [], ["db: locked"])


@pytest.mark.parametrize(
    ("confidence", "thin"), [(0.9, []), (0.3, ["The best finding is a guess.", "Triage could not see everything."])]
)
def test_what_triage_could_not_see_matters_only_while_the_cause_is_in_doubt(confidence, thin):
    made = report_of(turn("x", *triage(("db", "locked", confidence)), unaided=True, gaps=1))
    assert (made["thin"], made["evidence_is_thin"], made["not_seen"]) == (thin, bool(thin), 1)


def test_a_resumed_investigation_says_that_it_waits_and_not_that_it_failed():
    cut_off = turn(None, *triage(("db", "locked", 0.9)), status="failed", error="The cell stopped.")
    failed = report_of(cut_off)
    assert (failed["thin"], failed["evidence_is_thin"]) == (
        ["The investigation did not finish: The cell stopped."],
        False,
    )
    resumed = turn(began=9, ended=None)
    assert report_of(cut_off, resumed)["progress"] == "The investigation is under way."
    made = report_of(cut_off, resumed, ledger=[change(state="pending", held=True)])
    assert (made["progress"], made["thin"]) == ("The investigation is waiting for approval.", [])
    assert [(each["source"], each["approval"]) for each in made["next_steps"]] == [("approval", "a-1")]


def test_a_reopening_that_finds_nothing_keeps_the_cause_the_change_and_its_check():
    record = incident((0, "opened"), (10, "resolved", "its sender"), (11, "reopened"), (20, "resolved", "its sender"))
    made = told(record, fixed(), (turn("## Cause\nUnknown.\n## Check\nnone", began=11, ended=12), []))
    assert (made["report"]["cause"], made["report"]["check"]["result"]) == ("The pool is stuck.", "passed")
    page = PostMortem(made).markdown()
    assert "Nothing was changed" not in page
    assert "resolved 14 minutes after the change was sent. It had cleared and fired again once" in page


def test_the_ledger_still_speaks_for_a_thread_that_was_deleted():
    made = told(incident(), ([], [change()]))
    assert (made["report"], [each["id"] for each in made["changes"]]) == (None, ["a-1"])
    assert kinds(made) == ["opened", "asked", "approved", "sent"]
    page = PostMortem(made, deleted_threads=1).markdown()
    assert "restart orders: done" in page
    assert "was not established" not in page


def test_the_timeline_starts_with_the_alert_and_times_a_change_when_it_was_sent():
    made = told(incident((0, "opened"), (10, "resolved", "its sender"), started=at(-3)), fixed())
    assert [(each["kind"], each["seconds"] / 60, each["by"]) for each in made["chronology"]] == [
        ("started", 0, None),
        ("opened", 3, None),
        ("diagnosed", 5, None),
        ("asked", 5, None),
        ("approved", 8, "bob"),
        ("sent", 9, None),
        ("checked", 10, None),
        ("resolved", 13, "its sender"),
    ]
    assert made["durations"] == {"since": at(-3), "opened": 180, "diagnosis": 300, "fix": 540, "recovery": 780}
    assert made["report"]["outcome"]["seconds_after_change"] == 240


@pytest.mark.parametrize("started", ["0001-01-01T00:00:00.000Z", at(5), None])
def test_a_start_that_cannot_be_true_is_not_used(started):
    assert told(incident(started=started))["durations"]["since"] == at(0)


@pytest.mark.parametrize(
    ("ledger", "resolved", "missing"),
    [
        ([change(state="denied")], (10, "resolved", "its sender"), {"fix"}),
        ([change(state="unknown")], (10, "resolved", "its sender"), {"fix"}),
        ([change(), change("a-2", asked=8, decided=8, sent=9, undoes="a-1")], (10, "resolved", "its sender"), {"fix"}),
        ([change()], (4, "resolved", "its sender"), {"fix"}),
        ([change()], (10, "resolved", "silence"), {"recovery"}),
        ([change()], (10, "resolved", "ann"), {"recovery"}),
        ([change()], (10, "investigating"), {"recovery"}),
    ],
)
def test_a_duration_is_absent_when_that_did_not_happen(ledger, resolved, missing):
    made = told(incident((0, "opened"), resolved), (fixed()[0], ledger))
    assert {name for name, seconds in made["durations"].items() if seconds is None} == missing
    assert f"Time to {missing.pop()}" not in PostMortem(made).markdown()


def test_a_check_that_passed_is_not_left_standing_after_an_undo():
    record = incident((0, "opened"), (7, "resolved", "its sender"), (11, "reopened"))
    ledger = [change(), change("a-2", asked=8, decided=8, sent=9, undoes="a-1")]
    page = PostMortem(told(record, (fixed()[0], ledger))).markdown()
    assert re.search(r"It passed \(.*\)\. That was before the undo\.", page)
    assert "It had fired again once since the undo was sent." in page
    assert "before the undo" not in PostMortem(told(record, fixed())).markdown()


def test_a_group_recovers_with_its_last_alert():
    leader = incident((0, "opened"), (8, "resolved", "its sender"))
    members = [incident((1, "opened"), (1, "joined", "i-1"), id=f"i-m{n}", title=f"Alert {n}") for n in range(500)]
    made = told(leader, fixed(), members=members)
    assert (made["durations"]["recovery"], kinds(made).count("joined")) == (None, 11)
    assert made["report"]["outcome"]["text"] == "500 of the 501 alerts have not resolved."
    members = [incident((1, "opened"), (minute, "resolved", "its sender"), id=f"i-m{minute}") for minute in (12, 10)]
    assert told(leader, fixed(), members=members)["durations"]["recovery"] == 720


@pytest.mark.parametrize("minutes", [-60, -600_000, 60, 600_000])
def test_a_jump_of_the_clock_changes_neither_the_order_nor_the_durations(minutes):
    before = TEN + 3 * 60
    jump = {"before": before, "after": before + 60 * minutes, "seconds": 60 * minutes, "orders": [5, 6]}
    record = incident((0, "opened"), (10 + minutes, "resolved", "its sender"))
    made = told(record, fixed(shift=minutes), jumps=[jump])
    assert kinds(made) == ["opened", "diagnosed", "asked", "clock", "approved", "sent", "checked", "resolved"]
    assert made["durations"] == {"since": at(0), "opened": 0, "diagnosis": 120, "fix": 360, "recovery": 600}
    later = incident((0, "opened"), (10, "resolved", "its sender"), order=7)
    if minutes < 0:  # The same times come round again, and this incident belongs to their second round.
        assert told(later, fixed(), jumps=[jump])["durations"] == made["durations"]


def test_a_setback_that_nothing_measured_keeps_the_order_and_gives_no_false_duration():
    made = told(incident((0, "opened"), (-50, "resolved", "its sender")), fixed(shift=-60))
    assert kinds(made) == ["opened", "diagnosed", "asked", "clock", "approved", "sent", "checked", "resolved"]
    assert [made["durations"][name] for name in ("diagnosis", "fix", "recovery")] == [120, None, None]


def test_a_jump_is_measured_and_kept(monkeypatch):
    store, true = SqlcipherDocuments(":memory:", "ab" * 32), time.time

    async def jumps():
        watch = clock_jumps.ClockWatch(store)
        for offset in (0, -3600, -3600):
            monkeypatch.setattr(time, "time", lambda offset=offset: true() + offset)
            await watch.look()
        return await clock_jumps.recorded(store)

    assert [round(each["seconds"], -1) for each in asyncio.run(jumps())] == [-3600]


def test_a_verdict_of_wrong_puts_the_real_cause_first():
    verdict = {
        "right": False,
        "cause": "DNS was down",
        "judged": "x",
        "person": "ann",
        "time": at(30),
        "outdated": False,
    }
    page = PostMortem(told(incident(), fixed()), verdict=verdict).markdown()
    assert "The cause: DNS was down." in page
    assert (
        "## Cause\n\nDNS was down\n\nann, at 2026-03-01 10:30:00 UTC, judged Bulkhead's diagnosis to be wrong" in page
    )
    assert "**Bulkhead's diagnosis:**\n\nThe pool is stuck." in page
    assert "Time to diagnosis" not in page


OWN_HEADING = re.compile(
    "Post-mortem|Summary|Impact|Cause|Evidence|What|The |Timeline|Lessons|Ne|Notes|Other|Comm|About"
)
PIECES = [
    *(
        "![x](http://e.invalid/x)",
        "[x](javascript:1)",
        "[x]: http://e.invalid",
        "<img src=x>",
        "<!--",
        "&lt;",
        "www.e.invalid",
    ),
    *(
        "<http://e.invalid>",
        "http://e.invalid",
        "@all",
        "# x",
        "===",
        "---",
        "> ",
        "- ",
        "1. ",
        "    ",
        "\t",
        "\x1b",
        "\r",
    ),
    *(
        "`",
        "``",
        "```",
        "````",
        "~~~",
        "\\",
        "**",
        "*",
        "|",
        "|-|-|",
        "| a | b |\n|-|-|\n",
        "\n",
        "\n",
        "\n\n",
        " ",
        "x",
    ),
]


@pytest.mark.extended
def test_hostile_text_stays_text():
    parser = MarkdownIt("commonmark").enable("table")
    for seed in range(300):
        chance = random.Random(seed)

        def hostile(chance=chance):
            return "".join(chance.choices(PIECES, k=chance.randrange(1, 12)))

        said = "".join(f"\n## {name}\n{hostile()}" for name in ("Cause", "Evidence", "Check", "Next steps", hostile()))
        found = triage((hostile(), hostile(), 0.9, {"evidence": [hostile()], "advice": [hostile()]}))
        record = incident(title=hostile(), details=hostile(), labels={hostile(): hostile()})
        made = told(record, (turn(said if seed % 4 else None, *found), [change() | {"summary": hostile()}]))
        own = {"lessons": {"text": hostile(), "person": hostile(), "time": at(0), "digest": ""}}
        page = PostMortem(made, amendments={"version": 1, "sections": own, "history": []}).markdown()
        tokens = [each for token in parser.parse(page) for each in (token, *(token.children or ()))]
        assert not {each.type for each in tokens} & {"image", "link_open", "html_inline", "html_block"}, seed
        top = [
            tokens[n + 1].content for n, each in enumerate(tokens) if each.type == "heading_open" and each.tag < "h3"
        ]
        assert len(set(top)) == len(top) == len([*filter(OWN_HEADING.match, top)]), seed
        assert (top[1], top[-1], "\x1b" in page) == ("Summary", "About this document", False), seed


def test_a_persons_lists_tables_and_code_are_kept():
    text = "**Do** this:\n\n- [ ] run `a <b>`\n  1. then\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n```\nx\n\n\n# y\n```"
    assert paragraphs(text) == text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0.2, "less than a second"),
        (59.6, "1 minute"),
        (61, "1 minute 1 second"),
        (7199, "2 hours"),
        (162_000, "1 day 21 hours"),
    ],
)
def test_a_duration_is_rounded_and_not_cut(seconds, text):
    assert duration(seconds) == text


def test_the_model_is_asked_for_every_part_that_the_report_reads():
    asked = "\n".join(
        f"## {name.strip()}\nx" for name in report.FORM.partition(".")[0].replace(" and", "").split("##")[1:]
    )
    parts = [each.part for each in answer.sections(asked)]
    assert parts == ["impact", "cause", "evidence", "ruled_out", "check", "next_steps"]


def refired(cause):
    """An incident that is fixed, ends at minute 10, and comes back at minute 20 with this cause."""
    notes = [(0, "opened"), (10, "resolved", "its sender"), (20, "reopened"), (25, "resolved", "its sender")]
    again = turn(None, *triage(("orders", cause, 0.9), minute=21), began=20, ended=24, unaided=True)
    first = turn(None, *triage(("orders", "bad image", 0.9)), unaided=True)
    return told(incident(*notes), (first, [change()]), (again, [change("a-2", asked=22, decided=22, sent=23)]))


@pytest.mark.parametrize(("cause", "fates"), [("out of memory", ["earlier_opening"]), ("bad image", [])])
def test_a_fault_that_comes_back_revises_nothing_and_is_measured_from_its_return(cause, fates):
    made = refired(cause)
    assert [each["fate"] for each in made["report"]["earlier_causes"]] == fates
    spans = {"opened": 0, "diagnosis": 60, "fix": 180, "recovery": 300}
    assert made["durations"] == {"since": at(20), "first_began": at(0), **spans}
    page = PostMortem(made).markdown()
    assert ("revised" in page, "**Began:** 2026-03-01 10:00:00" in page) == (False, True)


def test_a_merged_incidents_cause_is_not_called_revised():
    threads = [
        ThreadRecord("t-2", turn("## Cause\nThe disk is full.", began=3, ended=4), [], incident="i-2"),
        ThreadRecord("t-1", turn(POOL, ended=2), [], incident="i-1"),
    ]
    members = [incident((3, "opened"), (5, "merged", "ann, into i-1"), id="i-2")]
    page = PostMortem(incident() | account(IncidentRecord(incident(), threads, members)), members).markdown()
    assert ("revised" in page, "diagnosis of i-2: The disk is full." in page) == (False, True)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_thread_that_is_older_than_its_incident_is_no_jump_of_the_clock(is_deleted):
    events, done = fixed()
    record = incident((4, "opened"), (10, "resolved", "its sender"), order=2, left=["i-0"])
    thread = ThreadRecord("t-0", [] if is_deleted else events, writes.described(done), None if is_deleted else 1)
    made = account(IncidentRecord(record, [thread]))
    assert ("clock" in kinds(made), kinds(made)[-1]) == (False, "resolved")
    assert made["so_far"]["outcome"]["seconds_after_change"] == 240


def test_a_post_mortem_has_a_persons_message_a_step_after_a_denial_and_flapping():
    message = {"type": "message", "person": "ann", "text": "Look at DNS", "with_data": False, "time": at(3)}
    page = PostMortem(told(incident(flapping=True), (turn(POOL, message), [change(state="denied")]))).markdown()
    for words in ("ann sent a message: Look at DNS.", "Fix it another way", "It was flapping"):
        assert words in page
