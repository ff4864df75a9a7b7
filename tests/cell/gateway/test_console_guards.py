"""What the console refuses, and what its pages hold, as plain HTTP."""

import re

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bulkhead.cell.gateway import cookies
from bulkhead.cell.gateway.console import (
    approvals,
    automation,
    home,
    markdown,
    memory,
    post_mortem,
    reviews,
    security,
    threads,
)
from tests.rig.agent import Agent
from tests.rig.alerts import fire, reached
from tests.rig.browser import Plain
from tests.rig.model import bash
from tests.rig.network import PLAIN
from tests.rig.orders import CANARY

ROUTES = [
    (method, re.sub("{.*?}", "x", route.path))
    for module in (home, post_mortem, reviews, automation, threads, approvals, memory, security)
    for route in module.router.routes
    for method in route.methods
]
FOR_ADMINS = {
    "/threads/x/delete",
    "/security/pause",
    "/security/resume",
    "/incidents/x/merge",
    "/incidents/x/split",
} | {f"/approvals/x/{verb}" for verb in ("approve", "deny", "sign-in")}
CONFIG = """
[[rules]]
action = "deny"
connector = "orders"
path = "/payroll/**"
[[plans]]
name = "databases"
labels = { team = "db" }
[schedules.morning]
cron = "30 8 * * *"
task = "Look around."
"""


@pytest.fixture(scope="module")
def agent(orders_server, model):
    config = CONFIG + model.table() + orders_server.connector()
    with Agent(config, orders_server.files) as started:
        yield started.up()


@pytest.fixture
def admin(agent):
    return Plain(agent, agent.token)


def test_nothing_but_sign_in_is_served_without_a_session_and_a_bearer_is_none(agent):
    assert len(ROUTES) > 25
    headers = {"Origin": agent.url, "Authorization": f"Bearer {agent.token}"}
    for method, path in ROUTES:
        answer = httpx2.request(method, f"{agent.url}{path}?after=0", headers=headers, **PLAIN)
        assert answer.status_code == (303 if method == "GET" else 401), path


@pytest.fixture(scope="module")
def incident(agent):
    """No plan fits its alert, so it is not investigated."""
    return fire(agent, "Queue is long")


@pytest.mark.parametrize("role", ["reader", "user", "admin"])
def test_each_role_can_do_what_the_api_lets_it(agent, incident, role):
    visitor = Plain(agent, agent.post("/users", name=f"a-{role}", role=role)["token"])
    # Some forms are checked, and the post-mortem is read, before the API is asked for the change.
    fields = {"into": "y", "verdict": "right", "summary": f"By a {role}.", "version": "0"}
    for method, path in ROUTES:
        address = path.replace("/x/post-mortem", f"/{incident}/post-mortem")
        answer = visitor.get(f"{address}?after=0") if method == "GET" else visitor.submit(address, **fields)
        refused = method == "POST" and (role == "reader" or (role == "user" and path in FOR_ADMINS))
        assert answer.status_code < 500
        assert (answer.status_code == 403) == refused, f"{method} {path}"


def test_an_ingest_token_cannot_sign_in(agent):
    assert Plain(agent, agent.post("/users", name="sender", role="ingest")["token"]).entered.status_code == 401


def test_a_form_needs_its_sessions_token_and_its_own_origin(agent, admin):
    other = Plain(agent, agent.token)
    assert admin.submit("/security/pause", csrf=other.csrf).status_code == 403
    for origin in ("http://127.0.0.1:1", "null", ""):
        forged = admin.post("/security/pause", data={"csrf": admin.csrf}, headers={"Origin": origin})
        assert forged.status_code == 403
    assert not agent.get("/status")["paused"]


def test_the_cookie_is_strict_is_not_the_token_and_opens_no_api(agent, admin):
    cookie = admin.entered.headers["Set-Cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=strict" in cookie
    assert agent.token not in cookie
    assert admin.get("/api/v1/status").status_code == 401


def test_a_session_ends_with_sign_out_and_with_the_token_that_began_it(agent):
    first, second = agent.post("/users", name="leaver", role="user"), agent.post("/users/leaver/tokens")
    revoked, left, stays = Plain(agent, first["token"]), Plain(agent, second["token"]), Plain(agent, second["token"])
    agent.api.delete(f"/users/leaver/tokens/{first['id']}")
    kept = dict(left.cookies)
    left.submit("/sign-out")
    left.cookies.update(kept)
    assert [each.get("/").status_code for each in (revoked, left, stays)] == [303, 303, 200]


def test_only_its_own_names_are_answered_and_behind_tls_the_cookie_is_secure(make):
    agent = make('public_url = "https://sre.example.com"').up()

    def sign_in(host):
        headers = {"Host": host, "Origin": f"https://{host}"}
        return httpx2.post(f"{agent.url}/sign-in", data={"token": agent.token}, headers=headers, **PLAIN)

    assert [sign_in(host).status_code for host in ("sre.example.com", "localhost:1", "evil.example", "[")] == [
        303,
        303,
        403,
        403,
    ]
    assert re.match("__Host-.*; Secure", sign_in("sre.example.com").headers["Set-Cookie"])


def test_every_answer_has_the_policy_and_a_file_is_never_a_page(agent, admin, model):
    model.play("Read.")
    posted = admin.submit("/threads", files={"files": ("page.html", b"<script>1</script>")}, text="look")
    agent.ended((thread := posted.headers["Location"]).rpartition("/")[2])
    for path in ("/", "/sign-in", "/nowhere", "/threads?before=x", "/threads/%2e%2e", thread):
        policy = admin.get(path).headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert "frame-ancestors 'none'" in policy
        assert "unsafe-" not in policy
    file = admin.get(f"{thread}/files/page.html").headers
    assert (file["Content-Type"], file["X-Content-Type-Options"]) == ("application/octet-stream", "nosniff")
    assert file["Content-Disposition"].startswith("attachment")
    assert file["Content-Security-Policy"].startswith("sandbox")


@pytest.mark.extended
def test_the_security_and_automation_pages_show_the_settings_and_no_credential(agent, admin):
    agent.run("verify")
    page = admin.get("/security").text
    assert re.search(r"(\d\d) of \1 checks passed", page)
    assert "/payroll/**" in page
    assert "Long-lived" in page
    assert "canary" in CANARY
    assert "canary" not in page.partition("The last check")[0] + page.partition("Connectors <small>")[2]
    incident = agent.post("/alerts/generic", title="Replica lags", labels={"team": "db"})["alerts"][0]["incident"]
    reached(agent, incident, "done", "failed")
    assert all(
        words in admin.get("/automation").text for words in ("team ~ db", f"/incidents/{incident}", "30 8 * * *")
    )
    agent.call("echo needle-in-the-log")
    assert "needle" in admin.get("/security/audit", params={"event": "call", "person": "owner"}).text
    assert "needle" not in admin.get("/security/audit", params={"event": "exit"}).text


@pytest.mark.extended
def test_a_long_thread_comes_in_pages_and_a_citation_finds_its_own(agent, admin, model):
    model.play(*[bash("true", "Next.")] * 55, "Done.")
    thread = agent.answered()
    calls = [each["call"] for each in thread["log"] if each["type"] == "call"]

    def shown(query):
        return re.findall(r'class="entry call" id="(.*?)"', admin.get(f"/threads/{thread['id']}?{query}").text)

    assert calls[0] not in shown("")
    assert calls[0] in shown(f"call={calls[0]}")
    assert shown("after=0") + shown("after=150") == calls


@pytest.mark.parametrize(
    "path",
    ["//evil.example", "/\\evil.example", "https://evil.example", "/api/v1/sign-in", "/a\nb", "/\t/evil.example"],
)
def test_a_sign_in_never_leads_to_another_site(path):
    assert cookies.local_path(path) == "/"


PIECES = [
    "<script>",
    "![a](",
    "[a](",
    "//e.example/x.png",
    "javascript:x",
    "data:image/png,x",
    "a.png",
    ")",
    '" onerror="',
    "&#x202e;",
    "\n\n",
    "`",
    "<http://a@b>",
    "c-0123456789ab",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_markdown_loads_only_the_threads_own_images_and_runs_nothing(pieces):
    html = markdown.render("".join(pieces), {"id": "t-1", "files": [{"name": "a.png"}]})
    tags = " ".join(re.findall(r'<\w(?:[^">]|"[^"]*")*>', html))
    assert set(re.findall(r'src="(.*?)"', tags)) <= {"/threads/t-1/files/a.png"}
    assert not re.search(r'<script|href="(?!https?://|/threads/|\?call)| on\w+="', tags)
    assert "\u202e" not in html
