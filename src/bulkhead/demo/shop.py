"""A small shop whose customers never stop buying. It has no switch for faults: bad settings make it fail.

Customers come through three storefronts, which all call the checkout service. That runs in two regions, and each region
has its own settings.
"""

import itertools
import random
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence

from bulkhead.common.times import timestamp
from bulkhead.common.types import Json

_STOREFRONTS = ("web", "mobile", "kiosk")
_CHECKOUTS = ("checkout-eu", "checkout-us")
# How many customers use each pair of a storefront and a checkout at once.
_CUSTOMERS = 2
# How many of a storefront's latest orders its health is judged by.
_RECENT = 30
_TAX_RATES = {"2025": 0.20, "2026": 0.21}
_SETTINGS = {
    "release": "1.4.2",
    "db_pool_size": 8,
    "payments_timeout_ms": 500,
    "tax_table": "2026",
    "banner": "Free delivery",
    "page_size": 20,
    "theme": "light",
}


class CheckoutError(Exception):
    pass


class Checkout:
    """The checkout service of one region."""

    def __init__(self) -> None:
        self.settings: Json = dict(_SETTINGS)
        # This goes up with each change to the settings.
        self.version = 1
        self.connections = 0
        self._pool = threading.Condition()

    def pay(self, order: Json) -> None:
        if self.settings["release"] >= "1.5":
            order["zone"] = order["postcode"][:2]  # Guests have no postcode.
        if (table := self.settings["tax_table"]) not in _TAX_RATES:
            raise CheckoutError(f"no tax table named {table}")
        with self._pool:
            if not self._pool.wait_for(lambda: self.connections < self.settings["db_pool_size"], 0.02):
                raise CheckoutError("timed out waiting for the db pool")
            self.connections += 1
        time.sleep(0.04)
        with self._pool:
            self.connections -= 1
            self._pool.notify()
        needed, allowed = random.uniform(10, 40), self.settings["payments_timeout_ms"]
        time.sleep(max(0, min(needed, allowed)) / 1000)
        if needed > allowed:
            raise CheckoutError(f"payments gave no answer within the timeout of {allowed} ms")


class Shop:
    def __init__(self) -> None:
        self.checkouts = {name: Checkout() for name in _CHECKOUTS}
        self.changes: list[Json] = []
        self.log: deque[str] = deque(maxlen=20_000)
        self._totals: Counter[str] = Counter()
        self._recent: dict[str, deque[bool]] = {name: deque(maxlen=_RECENT) for name in _STOREFRONTS}

    def open(self) -> None:
        for storefront, checkout, _ in itertools.product(_STOREFRONTS, self.checkouts, range(_CUSTOMERS)):
            threading.Thread(target=self._serve_customer, args=(storefront, checkout), daemon=True).start()

    def change(self, checkouts: Sequence[str], setting: str, value: object, by: str) -> None:
        former = {name: self.checkouts[name].settings[setting] for name in checkouts}
        self.changes.append({"time": timestamp(), "by": by, "setting": setting, "from": former, "to": value})
        for name in checkouts:
            self.checkouts[name].settings[setting] = value
            self.checkouts[name].version += 1

    def health(self) -> Json:
        return {name: {"orders": len(paid), "failed": paid.count(False)} for name, paid in self._recent.items()}

    def metrics(self) -> str:
        lines = [f'shop_checkouts_total{{result="{result}"}} {self._totals[result]}' for result in ("ok", "error")]
        in_use = sum(checkout.connections for checkout in self.checkouts.values())
        return "\n".join([*lines, f"shop_db_connections_in_use {in_use}", ""])

    def _serve_customer(self, storefront: str, name: str) -> None:
        checkout = self.checkouts[name]
        while True:
            order: Json = {"postcode": "1011"} if random.random() < 0.4 else {}
            level, message = "INFO", "paid"
            try:
                checkout.pay(order)
            except CheckoutError as error:
                level, message = "ERROR", str(error)
            except KeyError as error:
                level, message = "ERROR", f"unhandled {error!r} in release {checkout.settings['release']}"
            self.log.append(f"{timestamp()} {level} {storefront} {name} {message}")
            if random.random() < 0.2:
                self.log.append(f"{timestamp()} WARN {storefront} images thumbnail cache miss, rendering again")
            self._totals["ok" if level == "INFO" else "error"] += 1
            self._recent[storefront].append(level == "INFO")
            time.sleep(random.uniform(0.02, 0.05))
