"""`trace-shifts`: the trace analyser, as a command in the sandbox."""

import argparse
import json
import sys
from collections import Counter
from datetime import UTC, datetime

from bulkhead.common.text.figures import counted
from bulkhead.triage.commands import called, inputs, options_of, parser_for
from bulkhead.triage.garbage import uncollected
from bulkhead.triage.signals import spans
from bulkhead.triage.signals.evidence import Evidence
from bulkhead.triage.signals.onset import FEWEST
from bulkhead.triage.signals.ranking import Comparison, printable
from bulkhead.triage.times import stamp

LONGEST_FILE, MOST_SPANS = 64_000_000, 300_000
_LIMITS = f"""An operation is compared only if it is in at least {FEWEST} traces before the time and 2 after it, and a
slowdown must double the time and add 10 ms. Give it healthy traces too, and not only slow or failed ones. It reads up
to {LONGEST_FILE:,} characters a file, and {MOST_SPANS:,} spans."""


def _options() -> argparse.Namespace:
    what = "Compare traces before and after a time, and name where trouble starts. It reads OTLP and Jaeger JSON."
    parser = parser_for("trace-shifts", what, "find it")
    parser.epilog = _LIMITS
    return options_of(parser)


def _read(files: list[str]) -> list[spans.Span]:
    found: list[spans.Span] = []
    for file in inputs(files):
        name, text = called(file.name), file.read(LONGEST_FILE + 1)
        if len(text) > LONGEST_FILE:
            sys.exit(f"{name} has over {LONGEST_FILE:,} characters. Split it into several files.")
        unread: Counter[str] = Counter()
        try:
            found += spans.parse(text, unread)
        except ValueError as error:
            _say(f"{name} is left out: {error}.")
            continue
        for reason, count in unread.items():
            _say(f"{name}: could not read {reason} ({count:,} in all).")
        if len(found) > MOST_SPANS:
            sys.exit(f"There are over {MOST_SPANS:,} spans. Ask for a shorter time, or for fewer traces.")
    if not found:
        sys.exit("There is no span in the input. Give OTLP JSON, or a reply of Jaeger's /api/traces.")
    return found


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _stamp(seconds: float) -> str:
    return stamp(datetime.fromtimestamp(seconds, UTC))


@uncollected()
def main() -> None:
    options = _options()
    given = _read(options.files)
    starts = {span.trace: span.start for span in given}.values()
    since = options.since
    if since and not FEWEST <= sum(start < since.timestamp() for start in starts) <= len(starts) - 2:
        period = f"{_stamp(min(starts))} to {_stamp(max(starts))}"
        _say(f"--since cannot be applied: it needs traces on both sides, and these run from {period}.")
        _say("The time of the clearest change is used instead.")
        since = None
    compared = Comparison(Evidence(given), since)
    for sign in compared.signs[: options.top]:
        if options.json:
            row = {"service": sign.service, "kind": sign.kind, "operation": sign.operation or None, "what": sign.text}
            more = {"began": _stamp(sign.began), "weight": round(sign.weight, 2), "trace": sign.trace}
            print(json.dumps(row | more | {"dependents": compared.waiting_for(sign.service)}))
        else:
            print(printable(f"{_stamp(sign.began)}  {sign.service}: {sign.text}"))
            print(printable(f"{'such as':>20}  trace {sign.trace}"))
    for flaw, count in compared.traffic.flaws.items():
        _say(f"The traces have {flaw} ({count:,} in all).")
    count = len(compared.signs)
    summary = f"{counted(count, 'shift')} in {len(starts):,} traces of {len(given):,} spans"
    if compared.since is None:
        _say(f"{summary}. No time stands out; --since also finds changes that fewer traces show.")
        return
    before = sum(start < int(compared.since) for start in starts)
    _say(f"{summary}; {before:,} traces are from before {_stamp(compared.since)}")
