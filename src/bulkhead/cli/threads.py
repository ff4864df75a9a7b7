"""`bulkhead threads`."""

from bulkhead.cli import steps
from bulkhead.cli.session import Session
from bulkhead.cli.terminal import local_time, out, print_json, print_markdown, print_table, say
from bulkhead.wire.words import Json

_PAGE = 1000


def listing(session: Session, limit: int, as_json: bool) -> None:
    threads: list[Json] = []
    while len(threads) < limit:
        before = threads[-1]["order"] if threads else None
        if not (page := session.get("/threads", limit=min(_PAGE, limit - len(threads)), before=before)):
            break
        threads += page
    if as_json:
        print_json(threads)
    elif not threads:
        print('There are no threads yet. Start one: bulkhead ask "why is checkout down?"')
    else:
        rows = [(each["id"], each["status"], local_time(each["created"]), each["title"]) for each in threads]
        print_table(("ID", "STATUS", "STARTED", "QUESTION"), rows)


def show(session: Session, id: str, as_json: bool) -> None:
    thread = session.get("/threads/{}", id)
    if as_json:
        print_json(thread)
        return
    for event in thread["log"]:
        if event["type"] == "question":
            say((f"{event['person']}, {local_time(event['time'])}: ", "dim"), (event["text"], "bold"), console=out)
        elif event["type"] == "end":
            print_markdown(f"\n{event.get('answer') or ''}\n")
            if event["status"] != "done":
                say((f"{event['status'].capitalize()}. {event.get('error', '')}\n", "red"), console=out)
        else:
            steps.show(event, out, result_lines=100)
    say((f"Thread {id} is {thread['status']}, and has used {thread['tokens']:,} tokens.", "dim"), console=out)
