"""What the model is told in a real cell, and what is made of a reply that is no answer."""

import json
import re
from datetime import UTC, datetime

import pytest

from bulkhead.cell.runtime.model.conversation import writes_a_tool_call
from tests.rig.agent import Agent
from tests.rig.model import APIS, Break, Fail, Model, Raw, Use, bash
from tests.rig.model_apis import Chat, Reply

FILTERED = Raw({"error": {"code": "content_filter", "message": "The response was filtered."}}, 400)
AS_TEXT = 'I will look.\n<tool_call>\n{"name": "bash", "arguments": {"command": "touch ran"}}\n</tool_call>'
SKILL = {
    "skills/shop/SKILL.md": "---\ndescription: The shop.\n---\n",
    "skills/shop/triage": """#!/bin/sh
[ "$BULKHEAD_TIMELINE" ] && echo '{"when": "2026-03-01T10:00:00Z", "object": "Deployment web", "what": "rolled out 7"}'
exit 0""",
}
METRICS = """
[connectors.metrics]
kind = "prometheus"
url = "{url}/metrics"
[connectors.long-term]
kind = "prometheus"
url = "{url}/long-term"
"""


def notices(thread):
    return [event["text"] for event in thread["log"] if event["type"] == "notice"]


@pytest.fixture(
    scope="module",
    params=["chat", *(pytest.param(api, marks=pytest.mark.extended) for api in ("responses", "messages"))],
)
def speaking(request, model):
    """A cell for each API."""
    if request.param == "chat":
        yield request.getfixturevalue("shared_cell")
    else:
        with Agent(model.table(*APIS[request.param])) as agent:
            yield agent.up()


def test_each_request_begins_with_the_one_before_it(speaking, model):
    def conversation(body):
        """The marks that ask for caching move along, and are no part of what is cached."""
        parts = [body.get(key) for key in ("tools", "system", "instructions")] + body.get("messages", body.get("input"))
        return [re.sub(r', "cache_control": \{.*?\}', "", json.dumps(part)) for part in parts]

    def changes_the_overview(_):
        speaking.post("/memory", text="We run on Mars.", kind="overview")
        return bash("echo two")

    model.play(Reply("Looking.", [("bash", {"command": "echo one"})], thought="Hm."), changes_the_overview, "Done.")
    try:
        assert speaking.answered()["answer"] == "Done."
    finally:
        for entry in speaking.get("/memory"):
            speaking.api.delete(f"/memory/{entry['id']}")
    first, second, third = (conversation(request.json) for request in model.received)
    assert (second[: len(first)], third[: len(second)]) == (first, second)


def test_the_thread_shows_that_it_waits_and_goes_on_where_it_was(speaking, model):
    model.play(bash("echo evidence"), Break("error"), "Whole.")
    done = speaking.run("ask", "why?")
    assert re.search(r"The model scripted broke off its reply: .* Trying again in 1 s\.", " ".join(done.stderr.split()))
    assert done.stdout.strip() == "Whole."
    assert model.results == ["evidence"]


def test_a_reply_that_was_cut_off_is_no_answer_and_its_command_is_not_run(speaking, model):
    model.play(
        Reply("The cause is that the", ending="length"),
        Reply(None, [("bash", {"command": "rm -r /scratch/cache"})], ending="length"),
        "It is the disk.",
    )
    ended = speaking.answered()
    assert ended["answer"] == "It is the disk."
    assert notices(ended) == ["The model's reply was cut off at its length limit, so it is being asked again."] * 2
    assert "call" not in [event["type"] for event in ended["log"]]

    model.play(*[Reply("The cause is that the", ending="length")] * 9)
    ended = speaking.answered()
    assert (ended["status"], ended["answer"], len(model.received)) == ("failed", None, 4)
    assert "was cut off at its length limit. Raise the server's limit" in ended["error"]


def test_an_empty_reply_is_no_answer(cell, model):
    model.play(Reply(""), Reply(" \n"), "Done.")
    assert cell.answered()["answer"] == "Done."
    model.play(*[Reply("")] * 9)
    assert "Each reply of the model scripted was empty. Check" in cell.answered()["error"]


def test_a_tool_call_written_as_text_is_no_answer_and_is_not_run(cell, model):
    model.play(AS_TEXT, bash("ls"), "Done.")
    assert cell.answered()["answer"] == "Done."
    assert "You wrote a tool call as text" in model.received[1].json["messages"][-1]["content"]
    assert model.results == ["[no output]"]
    model.play(*[AS_TEXT] * 9)
    assert "--jinja for llama.cpp" in cell.answered()["error"]


@pytest.mark.parametrize(
    "text",
    [
        AS_TEXT,
        '[TOOL_CALLS] [{"name": "bash", "arguments": {"command": "ls"}}]',
        '[TOOL_CALLS]bash[ARGS]{"command": "ls"}',
        '<|python_tag|>{"name": "bash", "parameters": {"command": "ls"}}',
        '{"name": "bash", "parameters": {"command": "ls"}}',
        '{"type": "function", "function": {"name": "bash", "arguments": {"command": "ls"}}}',
        'Let me see.\n```json\n{\n  "name": "python",\n  "arguments": {"code": "1"}\n}\n```',
        "<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>",
        '<invoke name="bash">\n<parameter name="command">ls</parameter>\n</invoke>',
        '```tool_code\nbash(command="ls")\n```',
        '<|channel|>commentary to=functions.bash <|constrain|>json<|message|>{"command": "ls"}',
    ],
)
def test_each_templates_spelling_of_a_tool_call_is_known(text):
    assert writes_a_tool_call(text, ["bash", "python"])


@pytest.mark.parametrize(
    "text",
    [
        "Run this:\n```bash\nkubectl rollout undo deployment/web\n```",
        'The log has this line:\n> <tool_call>{"name": "bash", "arguments": {"command": "rm"}}</tool_call>',
        '```json\n{"name": "bash", "version": "5.2"}\n```',
        '{"name": "checkout", "arguments": {"port": 80}}',
        "<none> is what the image column shows for the bash pod.",
        "<details>\n<summary>The python traceback</summary>",
        "python(3.11) is what the image has.",
    ],
)
def test_an_ordinary_answer_is_not_taken_for_a_tool_call(text):
    assert not writes_a_tool_call(text, ["bash", "python"])


def test_roles_alternate_whatever_became_of_the_turn_before(cell, model):
    cell.post("/memory", text="The flux capacitor overheats on Mondays.")
    model.play(Fail(400, "No."))
    thread = cell.answered("why does the flux capacitor overheat?", attachment="a log")["id"]
    (question,) = model.received[0].json["messages"][1:]
    assert re.fullmatch(r"(?s)why does the flux.*a log.*on Mondays.*", question["content"])
    # The stand-in refuses what a strict template would: here a question after a question, and after a result.
    model.play(Use("bash", "{"), Reply(""), bash("echo evidence"), Fail(400, "No."))
    assert "answered 400: No." in cell.answered("again", thread)["error"]
    model.play("Fine.")
    assert cell.answered("and again", thread)["answer"] == "Fine."
    assert model.results[-1] == "evidence"


def test_a_result_that_the_content_filter_refuses_is_withheld_and_the_turn_goes_on(cell, model):
    def filtering(step):
        def answer(_):
            if b"nasty-42" not in model.received[-1].body:
                return step
            model.script.insert(0, answer)
            return FILTERED

        return answer

    model.play(bash("echo fine"), bash("echo nasty-$((6 * 7))"), filtering("Done."))
    ended = cell.answered()
    assert ended["answer"] == "Done."
    assert model.results[0] == "fine"
    assert "content filter refused this" in model.results[1]
    assert "custom content filter" in notices(ended)[0]

    model.play(filtering("Later."))
    assert "content filter" in cell.answered("what is nasty-42?", ended["id"])["error"]
    assert cell.answered("never mind", ended["id"])["answer"] == "Later."


def test_the_model_is_told_the_time_and_what_leaves_the_sandbox_and_what_was_approved(cell, model, orders):
    model.play(bash("curl -sS -d 7 $ORDERS_URL/refunds"), "Done.")
    began = datetime.now(UTC).replace(microsecond=0)
    thread = cell.ask()
    summary = cell.approve()["summary"]
    cell.ended(thread)
    instructions, question = (each["content"] for each in model.received[0].json["messages"])
    assert began <= datetime.fromisoformat(re.search(r"The time is (\S+)\.", question)[1]) <= datetime.now(UTC)
    assert "No triage script ran" in question
    assert re.search(
        r"a database or any other address that is not listed below fail here even when the service is healthy",
        instructions,
    )
    assert re.search(rf"\[Approval a-\w+ \(write\): done\..* The request: {re.escape(summary)}\]", model.results[0])


def test_the_model_is_told_what_changed_that_triage_found_nothing_and_the_real_variables(make, model):
    agent = make(model.table() + METRICS.format(url=model.url), SKILL).up()
    model.play(Use("skill", {"name": "prometheus"}), bash("cat /skills/prometheus/SKILL.md; env"), "Done.")
    assert agent.answered()["answer"] == "Done."
    question = model.received[0].json["messages"][1]["content"]
    assert "They found none of the faults that they know" in question
    assert '{"when":"2026-03-01T10:00:00Z","object":"Deployment web","what":"rolled out 7"}' in question
    assert "Not seen" not in question
    for skill in model.results:
        assert set(re.findall(r"\$(\w*URL)", skill)) == {"METRICS_URL", "LONG_TERM_URL"}
    assert re.search(r"(?m)^LONG_TERM_URL=", model.results[1])


class Ollama(Model):
    """The real one takes minutes over 4,000 tokens here. tests/cell/runtime/test_model_servers.py finds its window the same way."""

    def answer(self, request, out):
        if request.path != "/api/ps":
            return super().answer(request, out)
        self.received.remove(request)
        return out.reply({"models": [{"name": "scripted:latest", "context_length": 4096}]})

    @staticmethod
    def saying(step):
        return Raw([each | {"system_fingerprint": "fp_ollama"} for each in Chat.events(step, {"model": "scripted"})])


def test_a_reply_to_a_conversation_that_ollama_may_have_cut_is_not_used(make):
    with Ollama() as model:
        agent = make(model.table()).up()
        replies = (
            Reply("From half of it."),
            Reply(None, [("bash", {"command": "seq 9000"})]),
            Reply("From all of it."),
        )
        model.play(*map(model.saying, replies))
        ended = agent.answered("Why?", attachment="The disk is full.\n" * 1000)
    assert ended["answer"] == "From all of it."
    assert "a window of only 4,096 tokens" in notices(ended)[0]
    first, *later = (len(request.body) for request in model.received)
    assert first > 4096 * 5
    assert max(later) < 4096 * 3.2


def test_usage_splits_the_tokens(cell, model):
    model.play(bash("true"), Reply("Done.", cached_tokens=80))
    thread = cell.answered()["id"]
    (use,) = [each for each in cell.json("usage", "--by", "thread") if each["name"] == thread]
    split = {"input_tokens": 120, "cached_tokens": 80, "output_tokens": 20, "cost": None, "unpriced_tokens": 220}
    assert use == {"name": thread, "tokens": 220, "turns": 1, **split}
    assert re.search(rf"{thread} +1 +220 +120 +80 +20 +unknown", cell.run("usage", "--by", "thread").stdout)


def test_doctor_makes_a_tool_call_and_names_the_cure(cell, model):
    def verdict():
        done = cell.run("doctor", check=False)
        return done.returncode, " ".join(done.stdout[re.search(r"(?m)^\w+ +model ", done.stdout).start() :].split())

    model.play()
    status, said = verdict()
    assert (status, len(model.checked)) == (0, 1)
    assert said.startswith("ok model it called a tool over Chat Completions")
    model.play(checkups=[Fail(404, "The model `scripted` does not exist", "model_not_found")])
    assert verdict() == (
        1,
        "FAIL model The model scripted answered 404: The model `scripted` does not exist. Check model.name.",
    )
