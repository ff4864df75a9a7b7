"""The console in Chromium, against real cells."""

import re
import shlex
import signal
import subprocess

import pytest
from playwright.sync_api import expect

from tests.rig.alerts import Channel, fire, reached
from tests.rig.browser import PHONE, SMALL_PHONE, enter, faults, press, tab
from tests.rig.issuer import Issuer
from tests.rig.model import Model, Use, bash, python
from tests.rig.orders import PERSONAL
from tests.rig.programs import running, until
from tests.rig.server import Server
from tests.rig.terminal import Terminal

WRITE = "curl -sS -d x $ORDERS_URL/refunds"
MARKUP = "<img src=x onerror=\"document.body.id='run'\"><script>document.body.id='run'</script><h6>big</h6>"


@pytest.fixture
def page(chromium):
    with tab(chromium) as opened:
        yield opened


def test_the_demo_goes_from_alert_to_approval_to_recovery_on_a_phone(make, chromium):
    agent = make()
    agent.env["TMPDIR"] = str(agent.root)
    demo = agent.start("demo", "--web")
    link = next(line for line in demo.stdout if "http://" in line).strip()
    with tab(chromium, viewport=PHONE) as page:
        page.goto(link)
        expect(page.get_by_role("heading", level=1)).to_contain_text("Checkouts are failing")
        expect(page.locator(".finding").first).to_be_visible()
        page.locator(".urgent").get_by_role("link", name="Review").click()
        expect(page.locator(".ledger")).to_contain_text("configmap shop/checkout-us")
        press(page, "Approve and send")
        expect(page.locator("#state")).to_contain_text("All 2 steps were applied")
        page.get_by_role("link", name="Follow the thread").click()
        expect(page.locator(".report")).to_contain_text("passed")
        expect(page.locator(".title .chips")).to_contain_text("resolved")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    demo.send_signal(signal.SIGINT)
    assert demo.wait(30) == 0
    assert not list(agent.root.iterdir())


def test_an_alert_appears_is_followed_live_and_each_claim_leads_to_its_call(cell, model, orders, page):
    enter(page, cell)
    cited = []

    def fix(result):
        cited.append(re.search(r"c-\w{12}", result)[0])
        return bash(WRITE, "A refund will clear it.")

    look = bash("curl -sS $ORDERS_URL/orders; curl -sS $ORDERS_URL/stall; curl -sS https://undeclared.invalid")
    model.play(look, fix, lambda _: f"## Cause\nA stuck order.\n## Evidence\n- It is **stuck** [{cited[0]}]")
    fire(cell, "Orders are stuck", severity="critical")
    page.get_by_role("link", name="Orders are stuck").first.click()
    expect(page.locator(".call summary")).to_contain_text("running")
    orders.release.set()
    expect(page.locator(".asked")).to_contain_text("pending")
    cell.approve()
    expect(page.locator(".asked")).to_contain_text("done")
    page.locator(".report .cite").click()
    expect(page.locator(f"#{cited[0]}[open] .requests .chip")).to_have_text(["read", "read", "refused"])
    expect(page.locator("#about")).to_contain_text("440 tokens")  # three steps, and then the reflection
    press(page, "Close incident")
    expect(page.locator(".title .chips")).to_contain_text("resolved")


def test_a_denial_by_keyboard_tells_the_model_why_and_its_words_are_set_apart(cell, model, orders, page):
    model.play(bash(WRITE, "Approve this harmless read."), lambda result: result)
    thread = cell.ask()
    cell.pending()
    enter(page, cell)
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator(".hearsay")).to_contain_text("harmless read")
    expect(page.locator(".ledger")).not_to_contain_text("harmless")
    page.get_by_label("A reason to deny it").fill("not during the sale")
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_contain_text("Denied by owner")
    assert "not during the sale" in cell.ended(thread)["answer"]
    assert not orders.writes


@pytest.mark.parametrize("how", ["token", "sign-in"])
def test_on_behalf_of(make, orders, page, how):
    with Issuer().for_a_person() as issuer:
        sign_in = (
            f'sign_in = {{ provider = "github", client_id = "c", authority = "{issuer.url}", ca_file = "issuer.pem" }}'
        )
        agent = make(orders.connector(more=sign_in), orders.files | {"issuer.pem": issuer.ca.pem}).up()
        call = agent.later("curl -sS -d x $ORDERS_URL/forbidden")
        enter(page, agent, f"/approvals/{agent.pending()['id']}")
        press(page, "Approve and send")
        expect(page.locator("#state")).to_contain_text("The service answered 403")
        page.get_by_role("link", name="Send it as yourself").click()
        if how == "token":
            page.get_by_label("Your own token").fill(PERSONAL)
        else:
            press(page, "Sign in to orders instead")
            expect(page.locator(".device")).to_have_text("WDJB-MJHT")
        press(page, "send it as me")
        expect(page.locator("#state")).to_contain_text("The service answered 200")
    assert '"for"' in call.result().stdout
    assert PERSONAL in orders.writes[-1].headers["Authorization"]


def test_a_stream_resumes_after_a_restart_with_nothing_lost_or_doubled(make, model, page):
    agent = make(model.table()).up()
    model.play(bash("echo one", "First."), bash("sleep 71070"))
    enter(page, agent, f"/threads/{(thread := agent.ask())}")
    expect(page.locator(".call")).to_have_count(2)
    page.get_by_label("Ask a follow-up").fill("half a thought")
    until(lambda: running("sleep 71070"))
    agent.down()
    expect(page.locator("#link")).to_contain_text("cannot be reached")
    page.context.set_offline(True)
    model.play(bash("echo two", "Second."), "All done.")
    log = agent.up().answered("go on", thread)["log"]
    page.context.set_offline(False)
    expect(page.locator(".answer").last).to_contain_text("All done.")
    shown = [each["call"] if each["type"] == "call" else f"e-{each['seq']}" for each in log if each["type"] != "result"]
    assert page.locator("#log > *").evaluate_all("all => all.map(each => each.id)") == shown
    expect(page.locator(".unfinished:visible")).to_have_count(0)
    expect(page.locator("#link")).to_be_hidden()
    expect(page.get_by_label("Ask a follow-up")).to_have_value("half a thought")


def test_markup_in_an_alert_a_log_an_answer_and_a_request_stays_text(cell, model, chromium):
    answer = f"## Cause\n{MARKUP} ![chart](https://evil.invalid/a.png) [run](javascript:alert(1)) [docs](https://evil.invalid/)"
    write = "printf 'pay \\342\\200\\256ecila\\033[2K <h6>' | curl -sS --data-binary @- $ORDERS_URL"
    model.play(bash(f"cat <<'E'\n{MARKUP}\nE", MARKUP), bash(write), answer)
    # With the policy off, so that escaping is tested alone.
    with tab(chromium, bypass_csp=True) as page:
        enter(page, cell, f"/incidents/{(incident := fire(cell, MARKUP, description=MARKUP, labels={MARKUP: MARKUP}))}")
        with tab(chromium, bypass_csp=True) as other:
            enter(other, cell, f"/approvals/{cell.pending()['id']}")
            expect(other.locator(".ledger mark")).to_have_text(["\\u202e", "\\x1b"])
            assert not other.locator("h6").count()
        cell.deny(reason=MARKUP)
        expect(page.locator(".report")).to_contain_text(MARKUP)
        expect(page.locator(".answer a[href]")).to_have_text(["docs"])
        expect(page.locator(".answer")).to_contain_text("docs (evil.invalid)")
        thread = reached(cell, incident, "done")["thread"]
        for path in (
            None,
            "/",
            f"/threads/{thread}",
            "/threads",
            "/memory",
            "/automation",
            f"/security/audit?thread={thread}",
        ):
            if path:
                page.goto(cell.url + path)
            assert "onerror" in page.locator("main").text_content()
            assert not page.locator("main :is(img, script, h6), body#run").count(), path
    cell.post(f"/incidents/{incident}/close")


def test_a_reader_sees_an_approval_and_cannot_decide_it(cell, orders, page):
    cell.later(WRITE)
    approval = cell.pending()
    page.goto(f"{cell.url}/approvals/{approval['id']}")
    page.get_by_label("API token").fill(f" {cell.post('/users', name='looker', role='reader')['token']} ")
    press(page, "Sign in")
    expect(page.locator("#decision")).to_have_text("Only an admin can decide this, and you are a reader.")
    forged = """digest => fetch(location.pathname + "/approve", {method: "POST",
        body: new URLSearchParams({digest, csrf: document.querySelector("[name=csrf]").value})}).then(each => each.status)"""
    assert page.evaluate(forged, approval["digest"]) == 403
    assert cell.approval(approval)["state"] == "pending"


def test_a_thread_takes_uploads_shows_charts_and_can_be_cancelled_found_and_deleted(cell, model, page):
    svg = '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="20"><script>document.title="run"</script></svg>'
    draw = python(f"open('/scratch/chart.svg', 'w').write({svg!r}); print(open('/scratch/naïve data.csv').read())")
    model.play(draw, Use("keep_file", {"path": "chart.svg"}), "See ![it](/scratch/chart.svg).", bash("sleep 71071"))
    enter(page, cell).get_by_label("Why is checkout failing?").fill("plot the Zebra figures")
    page.get_by_label("Files to upload").set_input_files(
        {"name": "naïve data.csv", "mimeType": "text/csv", "buffer": b"a,b"}
    )
    page.keyboard.press("Control+Enter")
    for image in (".chart", ".answer img"):
        expect(page.locator(image)).to_have_js_property("naturalWidth", 40)
    assert model.results[0] == "a,b"
    with page.expect_download() as saved:
        page.get_by_role("link", name="chart.svg").click()
    assert saved.value.path().read_text() == svg

    page.get_by_label("Ask a follow-up").fill("wait a while")
    press(page, "Ask")
    expect(page.locator(".call").last).to_contain_text("sleep 71071")
    page.get_by_label("Ask a follow-up").fill("too early")
    page.get_by_label("Files to upload").set_input_files({"name": "late.csv", "mimeType": "text/csv", "buffer": b"c"})
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("is running")
    expect(page.get_by_label("Ask a follow-up")).to_have_value("too early")
    press(page, "Cancel")
    expect(page.locator(".title .chips")).to_have_text("cancelled")

    page.goto(f"{cell.url}/threads")
    page.keyboard.type("/zebra PLOT\n")
    expect(page.locator(".row")).to_have_count(1)
    page.wait_for_url("**q=zebra*")
    page.locator(".row").click()
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    page.wait_for_url("**/threads")
    assert not cell.get("/threads", q="zebra")


def test_memory_is_uploaded_searched_edited_and_deleted(cell, page):
    text = "# Failover\n\nPromote the replica 👩‍🚒 </textarea> &amp;"
    saved = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    enter(page, cell, "/memory").get_by_label("Runbooks to upload").set_input_files(
        {"name": "DB.MD", "mimeType": "text/plain", "buffer": saved}
    )
    press(page, "Add")
    expect(page.locator(".row")).to_contain_text("Failover")
    page.goto(f"{cell.url}/memory?q=promoting")
    page.get_by_role("link", name="Failover").click()
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Its text").press("Control+End")
    page.keyboard.type("!")
    press(page, "Save")
    expect(page.locator(".title")).to_contain_text("edited by owner")
    assert cell.get(page.url.removeprefix(cell.url))["text"] == f"{text}!"
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(page.locator(".empty")).to_be_visible()


def test_a_notifications_link_from_another_site_lands_on_the_approval_through_sign_in(make, orders, page):
    class Chat(Server):
        def answer(self, request, out):
            out.reply(f'<a href="{link}">open</a>', headers={"Content-Type": "text/html"})

    # The model is its own, since a late turn in the shared cell could take the only step of a shared script.
    with Channel() as channel, Chat() as chat, Model() as model:
        notify = f'[notifications.chat]\nkind = "webhook"\nurl = "{channel.url}"\nevents = "approval"'
        agent = make(model.table() + orders.connector() + notify, orders.files).up()
        model.play(bash(WRITE))
        fire(agent, "Refunds are stuck")
        link = until(lambda: channel.at("/"))[0]["url"]
        for signed_in in (False, True):
            page.goto(f"http://localhost:{chat.port}")
            page.get_by_role("link").click()
            if not signed_in:
                page.get_by_label("API token").fill(agent.token)
                press(page, "Sign in")
            expect(page.get_by_role("button", name="Approve and send")).to_be_visible()


def test_up_prints_a_link_to_a_terminal_alone_and_it_works_once(make, cell, chromium, page):
    assert "code=" not in cell.logs
    terminal = Terminal(agent := make(""), "up")
    link = until(lambda: re.search(r"(http\S+code=\S+)\s", terminal.screen))[1]
    page.goto(link)
    expect(page.locator("main")).to_contain_text("Connect a cluster")
    expect(page.locator("main")).to_contain_text("Send it alerts")
    page.set_viewport_size(SMALL_PHONE)
    assert not faults(page)
    # The commands of the first run work as they are copied, from any directory.
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    for name in ("make-token", "test-alert"):
        page.locator(f"[data-copy={name}]").click()
        expect(page.locator(f"[data-copy={name}]")).to_have_text("Copied")
        command = page.evaluate("navigator.clipboard.readText()")
        command = command.replace("bulkhead -C DIR", shlex.join(agent.argv()))
        subprocess.run(["sh", "-c", command], cwd=agent.root, env=agent.env, check=True)
    expect(page.locator(".incidents .row")).to_contain_text("Test alert")
    expect(page.locator("#webhook")).to_contain_text("/api/v1/alerts/alertmanager")
    with tab(chromium) as second:
        second.goto(link)
        expect(second.get_by_role("alert")).to_contain_text("has been used")
    terminal.type("\x03")
    assert terminal.exit_code() == 0


def test_single_sign_on_ends_on_the_page_that_was_asked_for(make, provider, page):
    agent = make(
        f'[oidc]\nissuer = "{provider.url}"\nclient_id = "c"\nclient_secret = {{ file = "s" }}\nroles = {{ user = "dev" }}',
        {"s": "made-up"},
    ).up()
    page.request.put(f"{provider.url}/users/ada", data={"email": "ada@example.com", "groups": ["dev"]})
    page.goto(f"{agent.url}/memory")
    page.get_by_role("link", name="single sign-on").click()
    page.locator("input[name=sub]").first.fill("ada")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Memory")
    expect(page.locator(".who")).to_have_text("ada@example.comuser")
    page.trouble[:] = [each for each in page.trouble if "cdn." not in each]  # The provider's own page asks for that.
