"""`bulkhead demo --web`: the same incident, which a person follows and approves in the console."""

import time
from contextlib import suppress

from bulkhead.cli import demo_alerts
from bulkhead.cli.shared.session import Session
from bulkhead.cli.shared.terminal import out, say
from bulkhead.demo.shop_process import ShopProcess


def play(session: Session, shop: ShopProcess) -> int:
    """Fire and resolve the alerts of the broken shop. This runs until Ctrl-C."""
    recovered = False
    with suppress(KeyboardInterrupt):
        alerts = demo_alerts.fire(session, shop)
        incident = demo_alerts.await_leaders(session)[0]
        link = f"{session.post('/sign-in-links')['url']}&next=/incidents/{incident['id']}"
        say(f"A real shop has just been broken, and {len(alerts)} alerts have fired. Follow them here:\n", console=out)
        print(f"  {link}\n\nCtrl-C ends the demo.", flush=True)
        while not shop.recovers():
            time.sleep(0.2)
        recovered = True
        demo_alerts.resolve(session, shop)
        say(("The shop has recovered: every recent checkout went through.", "green"), console=out)
        while True:
            time.sleep(60)
    return 0 if recovered else 1
