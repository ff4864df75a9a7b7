"""Runs the shop in a process of its own, breaks it, and checks its health. None of this goes through the agent."""

import random
import secrets
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Self

import httpx2

SKILL = Path(__file__).parent / "skill"

# Each fault is a setting, and a value of it that breaks checkouts.
FAULTS: dict[str, object] = {"release": "1.5.0", "db_pool_size": 1, "payments_timeout_ms": 15, "tax_table": "2062"}
# These changes are made before and after the fault, so that blaming the latest change is often wrong.
_HARMLESS: dict[str, object] = {"banner": "Winter sale", "page_size": 50, "theme": "dark"}


class ShopProcess:
    def __enter__(self) -> Self:
        self.token = f"shop_{secrets.token_hex(16)}"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "bulkhead.demo.shop_server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        try:
            print(self.token, file=self._process.stdin, flush=True)
            self.port, settings_port = map(int, self._process.stdout.readline().split())
        except KeyboardInterrupt:
            self._process.kill()
            self._process.wait()
            raise
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings_url = f"http://127.0.0.1:{settings_port}"
        self._http = httpx2.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {self.token}"}, trust_env=False
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()
        self._process.communicate()

    def break_with(self, fault: str) -> None:
        """Apply one of the FAULTS, shuffled among some harmless changes. Return once every storefront feels it."""
        changes = [*_HARMLESS.items(), (fault, FAULTS[fault])]
        for name, value in random.sample(changes, len(changes)):
            self._http.put(f"/admin/settings/{name}", json={"value": value}, headers={"From": "deploy-pipeline"})
        time.sleep(1)
        while not all(self.failure_rates().values()):
            time.sleep(0.1)

    def failure_rates(self) -> dict[str, float]:
        """Return the share of each storefront's latest checkouts that failed."""
        health = self._http.get("/healthz").json()
        return {name: each["failed"] / max(each["orders"], 1) for name, each in health.items()}

    def failure_rate(self) -> float:
        return statistics.mean(self.failure_rates().values())

    def recovers(self, seconds: float = 5) -> bool:
        """Return whether every recent checkout succeeds, waiting up to `seconds` for that."""
        deadline = time.monotonic() + seconds
        while (failing := self.failure_rate()) and time.monotonic() < deadline:
            time.sleep(0.1)
        return not failing
